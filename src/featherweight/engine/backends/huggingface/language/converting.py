"""Puts a decoder's rounded weights into a converted module, such as `quantization.fit` returns for any other."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import torch

from featherweight.engine.backends.huggingface.language.decoder import TorchDecoder
from featherweight.engine.backends.torch.integers.converted import convert, in_float
from featherweight.engine.backends.torch.integers.program import LayerProgram, Program
from featherweight.engine.backends.torch.integers.rounded import Rounded
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.core.grouped import Grouped


def converted_copy(decoder: TorchDecoder, weights: Mapping[str, Callable[[], Grouped]]) -> torch.nn.Module:
    sites, rounded = [], {}
    for name, read in weights.items():
        layer, parameter, grouped = decoder.layers[name], decoder.anatomy.parameters[name], read()
        shape = tuple(decoder.model.get_parameter(parameter).shape)
        layout = Layout("columns" if name in decoder.anatomy.transposed else "rows", shape)
        sites.append(Site(name, layer.kind, layer.op, layout, parameter, layout, layer.source_names[0], layer.op))
        arrays = grouped.integers[None], grouped.scale[None], grouped.zero_point[None]
        rounded[name] = Rounded(layout, LayerProgram("weight_only", grouped.scheme), *arrays)
    module = in_float(decoder.model)
    convert(module, sites, Program({name: x.layer for name, x in rounded.items()}), lambda site, _: rounded[site.name])
    return module
