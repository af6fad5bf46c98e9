"""Finds what a program written against one description could no longer do under another."""

import ast
import re
from typing import NamedTuple


def expanded(lines):
    """What follows each name, with every other name for it and every inherited member written out."""
    own, aliases = {}, {}
    for line in lines:
        name, rest = re.fullmatch(r"\s*(< \S+|[^\s(]+) ?(.*)", line).groups()
        if line.startswith(" "):
            own[next(reversed(own))][name] = rest
        elif rest.startswith("= "):
            aliases[name] = rest[2:]
        else:
            own[name] = {"": rest}

    def members(name):
        bases = [key[2:] for key in own[name] if key.startswith("< ") and key[2:] in own]
        return {key: rest for base in reversed(bases) for key, rest in members(base).items()} | own[name]

    every = {name: members(aliases.get(name, name)) for name in (*own, *aliases)}
    return {f"{name} {key}".rstrip(): rest for name, found in every.items() for key, rest in found.items()}


def breaks(promised, found):
    """One sentence for each. Both are lists of lines."""
    before, now, reasons = expanded(promised), expanded(found), []
    for name, was in before.items():
        if name not in now:
            reasons += [f"{name} is gone"] * (name.split()[0] in now or " " not in name)
        else:
            reasons += [f"{name}: {reason}" for reason in _changes(was, now[name])]
    for name in now.keys() - before.keys():
        if name.split()[0] in before and now[name].endswith(", required"):
            reasons.append(f"{name} is new and required")
    return reasons


def additions(promised, found):
    before = expanded(promised)
    return [name for name, rest in expanded(found).items() if before.get(name) != rest]


def _changes(was, now):
    if was.startswith("(") and now.startswith("("):
        return _changes_of_call(_Call.of(was), _Call.of(now))
    is_looser = (was, now) == ("read-only", "") or (was == "" and now.startswith("("))
    is_looser |= was.endswith(", required") and now.startswith(was.removesuffix("required"))
    return [] if was == now or is_looser else [f"was {was or 'writable'}, and is {now or 'an attribute'}"]


class _Call(NamedTuple):
    positional: list[str]
    keywords: set[str]
    defaults: dict[str, str | None]
    stars: set[str]

    @classmethod
    def of(cls, text):
        parsed = ast.parse(f"def f{text}: pass").body[0].args
        positional = [x.arg for x in (*parsed.posonlyargs, *parsed.args)]
        values = [None] * (len(positional) - len(parsed.defaults)) + parsed.defaults + parsed.kw_defaults
        every = [*positional, *(x.arg for x in parsed.kwonlyargs)]
        defaults = {name: value and ast.unparse(value) for name, value in zip(every, values, strict=True)}
        stars = {star for star, given in (("*args", parsed.vararg), ("**kwargs", parsed.kwarg)) if given}
        return cls(positional, {x.arg for x in (*parsed.args, *parsed.kwonlyargs)}, defaults, stars)


def _changes_of_call(was, now):
    for place, name in enumerate(was.positional):
        if name in now.defaults and now.positional[place : place + 1] != [name]:
            yield f"{name} is no longer argument {place + 1}"
    if "*args" in was.stars and len(now.positional) > len(was.positional):
        yield f"{now.positional[-1]} takes a value that went to *args"
    for name, default in was.defaults.items():
        if name not in now.defaults:
            yield f"the parameter {name} is gone"
        elif name in was.keywords - now.keywords:
            yield f"{name} is no longer a keyword"
        elif default not in (None, now.defaults[name]):
            yield f"the default of {name} was {default}, and is {now.defaults[name] or 'gone'}"
    yield from (f"{name} is new and required" for name, x in now.defaults.items() if not x and name not in was.defaults)
    yield from (f"{star} is gone" for star in sorted(was.stars - now.stars))
