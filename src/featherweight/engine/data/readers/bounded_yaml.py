"""YAML within the limits on size, nesting and aliases."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from featherweight.engine.core import limits
from featherweight.engine.data.readers.lines import read_lines

_CHARACTERS_PER_VALUE = 100


def yaml_text(path: Path) -> str:
    limits.YAML_BYTES.check(path.stat().st_size, str(path))
    # Text from a web page has no-break spaces. One between two letters may belong to a name.
    return re.sub(r"(?<!\w)\xa0|\xa0(?!\w)", " ", "\n".join(read_lines(path)))


class BoundedLoader(yaml.SafeLoader):
    """Counts what each node would expand to while it is composed, which costs nothing for an alias."""

    def __init__(self, text: str, source: str = "") -> None:
        super().__init__(text)
        self._source, self._depth = source, 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        place = f"{self._source}, line {event.start_mark.line + 1}: This"
        self._depth += 1
        limits.NESTING.check(self._depth, place)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if node and not isinstance(event, yaml.AliasEvent):
            values, levels = self._extents[node] = self._extent(node)
            limits.YAML_VALUES.check(values, place)
            limits.NESTING.check(levels, place)
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value) // _CHARACTERS_PER_VALUE, 1
        parts = [x for pair in node.value for x in pair] if isinstance(node, yaml.MappingNode) else node.value
        extents = [self._extents.get(part, (1, 1)) for part in parts]  # one that is missing contains this node
        return 1 + sum(values for values, _ in extents), 1 + max((levels for _, levels in extents), default=0)

    def documents(self) -> list[yaml.Node]:
        nodes = []
        while self.check_node():
            nodes.append(self.get_node())
        return [node for node in nodes if node and node.tag != "tag:yaml.org,2002:null"]
