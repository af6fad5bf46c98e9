"""The check itself: real functions, classes and commands are described, changed, and compared."""

import pytest
import typer

from tests.promises import describing, public
from tests.promises.comparing import additions, breaks


@pytest.fixture
def lines(monkeypatch):
    def of(source):
        names = {"__name__": "featherweight"}
        exec(source, names)
        monkeypatch.setattr(public, "names", lambda group: {k: v for k, v in names.items() if k[0] != "_"})
        return describing.names("python")

    return of


@pytest.mark.parametrize(
    ("was", "now", "reason"),
    [
        ("a, b=1", "a, b=1, c=2, *rest, d=3, **more", None),
        ("a, *, b=1, c=2", "a=0, c=2, b=1", None),
        ("a, b=1", "a, **more", "the parameter b is gone"),
        ("a, b=1", "a, c=2, b=1", "b is no longer argument 2"),
        ("a, b=1", "a, *, b=1", "b is no longer argument 2"),
        ("a, b=1", "a, /, b=1", "a is no longer a keyword"),
        ("a, b=1", "a, b=2", "the default of b was 1, and is 2"),
        ("a, b=None", "a, b", "the default of b was None, and is gone"),
        ("a", "a, *, b", "b is new and required"),
        ("a, **more", "a", "**kwargs is gone"),
        ("a, *rest", "a, b=1, *rest", "b takes a value that went to *args"),
    ],
)
def test_a_signature(lines, was, now, reason):
    for form, name in (("def f({}): pass", "f"), ("class C:\n def m(self, {}): pass", "C m")):
        before, after = (lines(form.format(x)) for x in (was, now))
        assert breaks(before, after) == [f"{name}: {reason}"] * bool(reason)
        assert additions(before, after) == [name]


BASE = "class B:\n x = 1\n def m(self, a): pass\n"


@pytest.mark.parametrize(
    ("now", "reasons"),
    [
        ("class C(B):\n y = 2\nD = C", []),
        ("class D(B): pass\nC = D", []),
        ("class C(B): pass", ["D is gone"]),
        ("class C(B):\n def m(self): pass\nD = C", ["C m: the parameter a is gone", "D m: the parameter a is gone"]),
        ("class C(B): pass\nclass D(B):\n x = property(len)", ["D x: was writable, and is read-only"]),
        ("class C(B): pass\nclass D:\n def m(self, a): pass", ["D x is gone", "D < B is gone"]),
    ],
)
def test_other_names_and_inherited_members(lines, now, reasons):
    assert breaks(lines(f"{BASE}class C(B): pass\nD = C"), lines(BASE + now)) == reasons


@pytest.mark.parametrize(
    ("now", "reasons"),
    [
        ("model: str, size: int = 1, fast: bool = False", []),
        ("model: str, count: int = 1", ["go --size is gone"]),
        ("model: str, size: int = 2", ["go --size: was value, default 1, and is value, default 2"]),
        ("model: str, other: str, size: int = 1", ["go: other is new and required"]),
        ("model: str, size: int = 1, data: str = typer.Option()", ["go --data is new and required"]),
    ],
)
def test_a_command(now, reasons):
    def of(parameters):
        app = typer.Typer(add_completion=False)
        exec(
            f"@app.callback()\ndef main(): pass\n@app.command()\ndef go({parameters}): pass",
            {"app": app, "typer": typer},
        )
        return describing.commands(app)

    assert breaks(of("model: str, size: int = 1"), of(now)) == reasons
