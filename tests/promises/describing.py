"""Writes the public names and the command line as text, one line for each thing that a program can depend on.

name(parameters)    a function, or a class and its constructor
name = other        another name for the same object
  < base            what the class derives from. Members that are the same as in a public base are left out.
  member            an attribute, a read-only property, or a method with its parameters
"""

import ast
import dataclasses
import inspect
import re
import sys
import textwrap
from contextlib import suppress
from functools import cache
from pathlib import PurePath

import typer

from featherweight.cli import app
from tests.promises import public

_PROTOCOLS = "__call__", "__contains__", "__enter__", "__getitem__", "__iter__", "__len__"
Parameter = inspect.Parameter


class _Text(str):
    __repr__ = str.__str__


def _default(value):
    """A literal where it is one, and otherwise the name of the function or of its type."""
    if value is Parameter.empty:
        return value
    if isinstance(value, PurePath):
        value = value.as_posix()
    with suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        return _Text(repr(value))
    return _Text("stream" if hasattr(value, "fileno") else getattr(value, "__name__", f"{type(value).__name__}()"))


def _parameters(function, skip=0):
    found = []
    for parameter in list(inspect.signature(function).parameters.values())[skip:]:
        if typed := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
            keywords = getattr(sys.modules[function.__module__], typed[1]).__annotations__
            found += [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in keywords]
        else:
            found.append(parameter.replace(annotation=Parameter.empty, default=_default(parameter.default)))
    return str(inspect.Signature(found))


def _is_ours(defined):
    return defined.__module__.startswith("featherweight")


def _assigned(kind):
    """The attributes that its methods give an instance."""
    with suppress(OSError):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                yield node.attr


@cache
def _members(kind):
    return tuple(_each_member(kind))


def _each_member(kind):
    names = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for base in filter(_is_ours, kind.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base), *_assigned(base)}
    for name in sorted(x for x in names if not x.startswith("_") or x in _PROTOCOLS):
        member = inspect.getattr_static(kind, name, None)
        if inspect.isfunction(member) or isinstance(member, staticmethod | classmethod):
            yield name + _parameters(getattr(kind, name), skip=inspect.isfunction(member))
        else:
            yield f"{name} read-only" if isinstance(member, property) and not member.fset else name


def _class_lines(name, kind, homes):
    if only := public.PARTLY_PUBLIC.get(name, "").split():
        return [name, *(f"  {x}" for x in _members(kind) if re.match(r"\w+", x)[0] in only)]
    bases = [x for x in kind.__mro__[1:] if id(x) in homes or (x is not object and not _is_ours(x))]
    bases = [x for x in bases if not any(y is not x and issubclass(y, x) for y in bases)]
    inherited = {line for base in bases if id(base) in homes for line in _members(base)}
    is_made = not name.startswith("returned.") and inspect.isfunction(kind.__init__) and _is_ours(kind.__init__)
    return [
        name + (_parameters(kind.__init__, skip=1) if is_made else ""),
        *(f"  < {homes.get(id(x), x.__name__)}" for x in bases if x.__module__ not in ("abc", "typing")),
        *(f"  {line}" for line in _members(kind) if line not in inherited),
    ]


def names(group):
    found, homes, lines = public.names(group), {}, []
    for name, value in found.items():
        if callable(value) or _is_ours(type(value)):
            homes.setdefault(id(value), name)
    for name, value in found.items():
        if homes.get(id(value), name) != name:
            lines.append(f"{name} = {homes[id(value)]}")
        elif inspect.isclass(kind := inspect.unwrap(value) if inspect.isfunction(value) else value):  # or a singleton
            lines += _class_lines(name, kind, homes)
        elif callable(value):
            lines.append(name + _parameters(value))
        else:
            lines += [name, *(f"  {line}" for line in _members(type(value)))]
    return lines


def commands(program=app):
    """A command is written as a function of its arguments, and its flags as that function's members."""
    root, lines = typer.main.get_command(program), []
    for name, command in {"featherweight": root, **dict(sorted(root.commands.items()))}.items():
        given = [x for x in command.params if x.param_type_name == "argument"]
        listed = [f"*{x.name}" if x.nargs == -1 else x.name + ("" if x.required else "=None") for x in given]
        lines.append(f"{name}({', '.join(listed)})")
        for option in (x for x in command.params if x not in given):
            takes = "switch" if option.is_flag else "values" if option.multiple else "value"
            default = "required" if option.required else f"default {_default(option.default)}"
            lines += [f"  {flag} {takes}, {default}" for flag in (*option.opts, *option.secondary_opts)]
    return lines


def described(group):
    return commands() if group == "commands" else names(group)
