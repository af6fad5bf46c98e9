"""Merges tokens at some places, and carries the shorter sequences through whatever can work on them.

Attentions and token-wise operators take them as they are. Anything else, such as a pool, gets every token back.
"""

from __future__ import annotations

from dataclasses import replace

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor, attribute, op, operand
from featherweight.engine.backends.onnx.rewrites.attention import Attention, find_attention, write_plain
from featherweight.engine.backends.onnx.rewrites.selection import is_tokenwise
from featherweight.engine.backends.onnx.rewrites.token_matching import Tokens
from featherweight.engine.backends.onnx.token_sites import (
    TokenSite,
    find_token_sites,
    picks_first_token,
    treats_keys_alike,
)
from featherweight.engine.backends.onnx.tracing import set_traced, traced
from featherweight.engine.core.signature import Arrays


def merge_tokens(editor: Editor, shares: Arrays) -> bool:
    """For each site, the share of the original's tokens to keep. A tensor of the site's name then holds it."""
    graph, walk = editor.model.graph, _Walk(editor)
    sites = {site.stream.producer(): site for site in find_token_sites(graph) if site.name in shares}
    attentions = {found.output.producer(): found for found in find_attention(graph) if treats_keys_alike(found)}
    changed = False
    for node in list(graph):
        editor.before(node)
        if node not in attentions or not walk.attend(attentions[node]):
            walk.carry(node)
        if site := sites.get(node):
            changed |= walk.merge(site, float(shares[site.name].item()))
    return changed


class _Walk:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._tokens: dict[ir.Value | None, Tokens] = {}
        """Of the tensors that have fewer."""
        self._restored: dict[ir.Value, ir.Value] = {}

    def merge(self, site: TokenSite, share: float) -> bool:
        editor, stream, attention = self._editor, site.stream, site.attention
        tokens, uses = self._tokens.get(stream), list(stream.uses())
        if any(self._tokens.get(value) is not tokens for value in (attention.query, attention.key)):
            return False
        editor.before(min((use.node for use in uses), key=list(editor.model.graph).index))
        given = editor.add("Identity", editor.constant(share, "share", "float32"))
        given.name = site.name
        tokens = tokens or Tokens.of(editor, stream, attention)
        merged, fewer = tokens.merged(stream, attention, given, reads_first=site.reads_first)
        self._tokens[merged] = fewer
        set_traced(merged, traced(stream))
        for node, index in uses:
            node.replace_input_with(index, merged)
        return True

    def attend(self, attention: Attention) -> bool:
        """The nodes that it had are left for dead."""
        tokens, asking = self._tokens.get(attention.key), self._tokens.get(attention.query)
        if tokens is None or self._tokens.get(attention.value) is not tokens:
            return False
        attention.output.shape = None
        output = write_plain(self._editor, replace(attention, mask=tokens.mask, fill=None, clears_nan=False))
        if asking:
            self._tokens[output] = asking
        return True

    def carry(self, node: ir.Node) -> None:
        short = {index: value for index, value in enumerate(node.inputs) if value in self._tokens}
        if not short or picks_first_token(node):
            return
        if tokens := self._shared_tokens(node):
            for output in node.outputs:
                self._tokens[output], output.shape = tokens, None
            return
        for index, value in short.items():
            assert value is not None
            tokens = self._tokens[value]
            if op(node) == "Shape" and traced(value) == traced(tokens.original):
                node.replace_input_with(index, tokens.original)
                continue
            if value not in self._restored:
                self._restored[value] = tokens.restored(value)
            node.replace_input_with(index, self._restored[value])

    def _shared_tokens(self, node: ir.Node) -> Tokens | None:
        """The tokens of all its inputs that have any, if it works on each apart."""
        splits = op(node) == "Split" and attribute(node, "axis", 0) in (-1, 2)
        if len(traced(node.outputs[0]) or ()) != 3 or not (splits or is_tokenwise(node)):
            return None
        inputs = [operand(node, 0)] if splits or op(node) == "MatMul" else node.inputs
        found = {self._tokens.get(value) for value in inputs if (traced(value) or ())[-2:-1] not in ((), (1,))}
        return found.pop() if len(found) == 1 else None
