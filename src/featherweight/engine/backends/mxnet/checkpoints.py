"""MXNet's own pair of files: `prefix-symbol.json` and `prefix-0000.params`."""

from __future__ import annotations

import json
import re
from pathlib import Path

from featherweight.engine.backends.mxnet.library import calling, mx
from featherweight.engine.backends.mxnet.native import as_triple, from_symbol, to_array
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import atomic_path
from featherweight.engine.core.json_text import parse_json
from featherweight.engine.data.readers.lines import read_lines

_SYMBOL, _PARAMS = re.compile(r"(-symbol)?\.json$", re.I), re.compile(r"(?:-(\d+))?\.params$", re.I)


def find_pair(path: Path) -> tuple[Path, Path]:
    """Either file names the model. A symbol file goes with the last epoch."""
    if not path.is_file():
        raise InputError(f"Expected an MXNet checkpoint at {path}, but found no file there. Check the path.")
    if _PARAMS.search(path.name):
        prefix = _PARAMS.sub("", path.name)
        symbols = [path.with_name(prefix + ending) for ending in ("-symbol.json", ".json")]
        if (symbol := next(filter(Path.is_file, symbols), None)) is None:
            raise InputError(
                f"{path} holds weights alone. Put its {symbols[0].name} beside it: block.export writes both."
            )
        return symbol, path
    prefix = _SYMBOL.sub("", path.name)
    epochs = [
        (int(match[1] or -1), file)
        for file in path.parent.iterdir()
        if file.name.startswith(prefix) and (match := _PARAMS.fullmatch(file.name.removeprefix(prefix)))
    ]
    if not epochs:
        raise InputError(f"{path} holds no weights. Put its {prefix}-0000.params, or another epoch's, beside it.")
    return path, max(epochs)[1]


def read_checkpoint(path: Path) -> Network:
    symbol_file, params_file = find_pair(path)
    try:
        graph = parse_json("\n".join(read_lines(symbol_file)), str(symbol_file))
    except json.JSONDecodeError as error:
        raise InputError(f"{symbol_file} is not valid JSON: {error}. Export the model again.") from error
    if not isinstance(graph, dict) or not {"nodes", "heads"} <= graph.keys():
        raise InputError(f"Expected an MXNet symbol, with nodes and heads, but {symbol_file} is other JSON.")
    with calling(f"MXNet cannot read the symbol {symbol_file}", InputError):
        symbol = mx.sym.load_json(json.dumps(graph, ensure_ascii=False))
    with calling(f"{params_file} is cut short, or is no parameter file", InputError):
        saved = mx.nd.load(str(params_file.absolute()))  # which MXNet cannot take for a URL
    named = saved.items() if isinstance(saved, dict) else ()
    try:
        return from_symbol(symbol, {re.sub("^(arg|aux):", "", name): to_array(value) for name, value in named})
    except InputError as error:
        raise InputError(f"Cannot use {params_file} with {symbol_file}. {error}") from error


def write_checkpoint(network: Network, prefix: Path) -> tuple[Path, Path]:
    """Neither file is replaced until both are written."""
    symbol, args, auxs = as_triple(network)
    saved = {f"{kind}:{name}": value for kind, part in (("arg", args), ("aux", auxs)) for name, value in part.items()}
    files = prefix.with_name(f"{prefix.name}-symbol.json"), prefix.with_name(f"{prefix.name}-0000.params")
    with atomic_path(files[0]) as text, atomic_path(files[1]) as weights, calling(f"Cannot write {files[1]}", OSError):
        text.write_text(symbol.tojson(), encoding="utf-8")
        mx.nd.save(str(weights.absolute()), saved)
    return files
