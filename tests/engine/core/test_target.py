import pytest

from featherweight import InputError
from featherweight.engine.core import target


@pytest.mark.parametrize(
    ("host", "named", "limited"),
    [
        ("x86-vnni", None, True),
        ("arm", None, True),
        ("x86-vnni", "x86-vnni", False),
        ("x86-vnni", "AVX2", True),
        ("x86-avx2", "x86-vnni", True),
        ("arm", "arm", False),
    ],
)
def test_pairs_are_limited_unless_named_and_verifiable(monkeypatch, host, named, limited):
    monkeypatch.setattr(target, "host_target", lambda: target.TARGETS[host])
    assert target.resolve_target(named).limit_pairs is limited


def test_an_unknown_target_lists_the_known():
    with pytest.raises(InputError, match="x86-avx2, x86-vnni, arm"):
        target.resolve_target("gpu")
