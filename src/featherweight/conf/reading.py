"""Reads a YAML file as plain values, and notes the line of every key. No tag can make it run code."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from featherweight.conf.places import ConfigError, Places, child
from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers.bounded_yaml import BoundedLoader, yaml_text

_TAG = "tag:yaml.org,2002:"
_MAPPINGS, _SEQUENCES = (f"{_TAG}map", "!Pruner"), (f"{_TAG}seq", f"{_TAG}python/tuple")
_SCALARS = tuple(_TAG + name for name in ("str", "int", "float", "bool", "null"))
_DIGITS = r"[0-9][0-9_]*"
_NUMBERS = {
    "int": rf"[-+]?{_DIGITS}",
    "float": rf"[-+]?({_DIGITS}(\.[0-9_]*)?|\.{_DIGITS})([eE][-+]?[0-9]+)?",
}


class _Loader(BoundedLoader):
    """Numbers are as people mean them. In YAML 1.1, `1e-3` is text, `010` is 8 and the pattern `2:4` is 124."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if kind is not yaml.ScalarNode or not implicit[0] or tag in (f"{_TAG}bool", f"{_TAG}null", f"{_TAG}merge"):
            return tag
        return _TAG + next((name for name, form in _NUMBERS.items() if re.fullmatch(form, value)), "str")


def read_yaml(path: Path) -> tuple[Any, Places]:
    """A `!Pruner` comes as a dict, like any other mapping."""
    try:
        text = yaml_text(path)
        nodes = _Loader(text, str(path)).documents()
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror}. Give the path of a YAML file.") from None
    except InputError as error:
        raise ConfigError(str(error)) from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: YAML does not allow the character {text[error.position]!r}.") from None
    reader = _Reader(path)
    if len(nodes) > 1:
        raise reader.error(nodes[1], "A second document begins here, and a config has one. Remove the --- above it.")
    return reader.value(nodes[0], "", ()) if nodes else None, reader.places


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path, self._loader, self.places = path, _Loader(""), Places({"": str(path)})

    def value(self, node: yaml.Node, key: str, parents: tuple[yaml.Node, ...]) -> Any:
        if node in parents:
            raise self.error(node, f"{key} is an alias of something that contains it.")
        parents = *parents, node
        if isinstance(node, yaml.MappingNode) and node.tag in _MAPPINGS:
            entries = self._entries(node, key, parents)
            self.places.update({child(key, name): self._place(at) for name, (at, _) in entries.items()})
            return {name: self.value(item, child(key, name), parents) for name, (_, item) in entries.items()}
        if isinstance(node, yaml.SequenceNode) and node.tag in _SEQUENCES:
            self.places.update({f"{key}[{i}]": self._place(item) for i, item in enumerate(node.value)})
            return [self.value(item, f"{key}[{i}]", parents) for i, item in enumerate(node.value)]
        if node.tag == "!Pruner" and not node.value:
            return {}
        if not isinstance(node, yaml.ScalarNode) or node.tag not in _SCALARS:
            tag = node.tag.replace(_TAG, "!!")
            raise self.error(node, f"{key} cannot have the tag {tag}. The only tag is !Pruner, before its keys.")
        try:
            return int(node.value.replace("_", "")) if node.tag == f"{_TAG}int" else self._loader.construct_object(node)
        except (ValueError, LookupError):
            raise self.error(node, f"{key} has {node.value!r}, which does not fit its tag. Remove the tag.") from None

    def error(self, node: yaml.Node, message: str) -> ConfigError:
        return ConfigError(f"{self._place(node)}: {message}")

    def _entries(self, node: yaml.Node, key: str, parents: tuple[yaml.Node, ...]) -> dict[str, tuple[Any, Any]]:
        """Keys stay as they were typed, since a layer may be named 0 or 1.10. A mapping's own outrank merged ones."""
        own: dict[str, tuple[Any, Any]] = {}
        merged: dict[str, tuple[Any, Any]] = {}
        for name, item in node.value:
            if not isinstance(name, yaml.ScalarNode):
                raise self.error(name, f"Expected each key of {key or 'the config'} to be a name.")
            if name.tag == f"{_TAG}merge":
                for source in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(source, yaml.MappingNode) or source in parents:
                        raise self.error(name, f"Expected << in {key} to name another mapping, as in <<: *defaults.")
                    merged = self._entries(source, key, (*parents, source)) | merged
            elif name.value in own:
                first = own[name.value][0].start_mark.line + 1
                raise self.error(name, f"{child(key, name.value)} is also on line {first}. Keep one of the two.")
            else:
                own[name.value] = name, item
        return merged | own

    def _place(self, node: yaml.Node) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> ConfigError:
    lines = text.split("\n")
    number = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    problem = ", ".join(filter(None, (error.context, error.problem)))
    if error.context_mark and error.context_mark.line != number:
        problem += f" (it began on line {error.context_mark.line + 1})"
    fix = "Use spaces in place of tabs" if "\t" in lines[number] else "Check the indentation, colons and brackets"
    return ConfigError(f"{path}, line {number + 1}: This is not YAML, at {lines[number].strip()!r}: {problem}. {fix}.")
