"""Keeps the exporter quiet, and traces its failures back to the line of the user's code that caused them."""

from __future__ import annotations

import io
import linecache
import logging
import re
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import FrameType

import torch

from featherweight.engine.core.errors import InputError

_OURS = Path(__file__).parents[3]
_NEVER_THE_USERS = {"torch", "onnxscript", "onnx_ir", "sympy", "numpy"}
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](\w+)")
_FRAME = re.compile(r'File "(.+?)", line (\d+)')
# What torch's message contains, then the cause and the fix in our words.
_CAUSES = (
    (
        r"PackedSequence",
        "ONNX has no packed sequences. Give the layer the padded batch, and pick each row's last step by its length.",
    ),
    (r"proj_size", "ONNX's LSTM has no proj_size. Use a Linear after the layer."),
    (
        r"data-dependent|_local_scalar_dense|DataDependent",
        "Python needs a tensor's values here, and a graph is recorded without them. "
        "Compute with tensors instead: torch.where or torch.cond for a branch, and no .item() or .tolist().",
    ),
    (
        r"\.numpy\(\)|data pointer",
        "A tensor leaves PyTorch here, so what follows cannot be recorded. Use torch's functions in place of NumPy's.",
    ),
    (
        r"No ONNX function found for <OpOverload\(op='(?P<operator>[\w.]+)'",
        "ONNX has no form of the operator {operator}. Write it with other operators, or move it out of forward.",
    ),
)


@contextmanager
def silence() -> Iterator[None]:
    """The exporter warns, logs, and prints whole graphs when it fails."""
    disabled, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(disabled)


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(" .")


def refusal(what: str, error: BaseException) -> InputError:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    place = _users_line([frame for link in chain for frame in _frames(link)])
    return InputError(f"Cannot export {what} to ONNX{place}{_explanation(chain)}")


def _explanation(chain: list[BaseException]) -> str:
    text = "\n".join(f"{type(link).__name__}: {link}" for link in chain)
    if any(_is_packed(frame) for link in chain for frame, _ in traceback.walk_tb(link.__traceback__)):
        text += "PackedSequence"  # these fail before the layer runs, with a message about sizes
    for pattern, words in _CAUSES:
        if found := re.search(pattern, text):
            return words.format_map(found.groupdict())
    return f"{first_line(chain[-1])}. Check that the model runs on the example inputs; if it does, rewrite that step."


def _is_packed(frame: FrameType) -> bool:
    packs = frame.f_code.co_name == "pack_padded_sequence"
    return packs or any(isinstance(value, torch.nn.utils.rnn.PackedSequence) for value in frame.f_locals.values())


def _frames(error: BaseException) -> Iterator[tuple[str, int]]:
    """Outermost first. Once forward has returned, only the graph's node that failed knows where it came from."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        yield frame.f_code.co_filename, line
        node = frame.f_locals.get("node", frame.f_locals.get("n"))
        if isinstance(node, torch.fx.Node):
            yield from ((file, int(number)) for file, number in _FRAME.findall(node.meta.get("stack_trace") or ""))


def _users_line(frames: list[tuple[str, int]]) -> str:
    """The innermost line of the user's own files, or else of the library that defines the model."""
    own, installed = [], []
    for file, line in frames:
        if Path(file).is_relative_to(_OURS) or file.startswith(("<eval_with_key", "<frozen", "<string>")):
            continue
        if package := _PACKAGE.search(file):
            if package[1] not in _NEVER_THE_USERS:
                installed.append((file, line))
        elif not any(map(Path(file).is_relative_to, (sysconfig.get_path("stdlib"), *torch.__path__))):
            own.append((file, line))
    if not own and not installed:
        return ". "
    file, line = (own or installed)[-1]
    source = linecache.getline(file, line).strip()
    return f", because of {file}, line {line}:\n" + (f"    {source}\n" if source else "")
