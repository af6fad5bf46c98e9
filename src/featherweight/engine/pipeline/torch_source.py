"""Recognises PyTorch models without importing torch, and opens them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.extras import require

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.exporting.live import LiveModule

_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")
_FROM_WEIGHTS = (
    "Build the module, load the weights into it, and pass it to featherweight.compress; or save it with "
    "torch.export.save(torch.export.export(model.eval(), example_inputs), 'model.pt2') and pass that file."
)


def module_in(model: object) -> Any:
    """The torch.nn.Module that it is, or that it keeps as `.model`; else None."""
    if torch := sys.modules.get("torch"):  # whoever holds a module has imported torch
        for _ in range(3):  # a training manager holds a wrapper, which holds the module
            if isinstance(model, torch.nn.Module):
                return model
            model = getattr(model, "model", None)
    return None


def is_program(model: object) -> bool:
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(model, export.ExportedProgram)


def refuse_weights(model: object) -> None:
    """Weights alone say nothing of the forward pass. Their file is not opened, since it may be a pickle."""
    if isinstance(model, Mapping):
        raise InputError(f"Expected a model, found a dict, such as a state dict, which has no graph. {_FROM_WEIGHTS}")
    if isinstance(model, Path) and model.suffix.lower() in _CHECKPOINTS and model.is_file():
        raise InputError(f"{model} looks like a checkpoint, which has no graph that can be read. {_FROM_WEIGHTS}")


def open_live(
    model: object, data: object, example_inputs: object, input_columns: Sequence[str] | None, label_column: str | None
) -> LiveModule | None:
    """None if the model is no module."""
    if (module := module_in(model)) is None:
        if example_inputs is not None:
            raise InputError("example_inputs is for a torch.nn.Module; this model declares its inputs. Leave it out.")
        return None
    _require_torch("A PyTorch module")
    from featherweight.engine.backends.torch.exporting.examples import Columns
    from featherweight.engine.backends.torch.exporting.live import LiveModule

    return LiveModule(module, data, example_inputs, Columns(input_columns, label_column))


def write_program(program: object, name: str, path: Path) -> None:
    """`program` is an ExportedProgram, or the path of one."""
    if isinstance(program, Path) and not program.is_file():
        raise InputError(f"Expected a .pt2 file at {program}, but found no file there. Check the path.")
    _require_torch(name)
    from featherweight.engine.backends.torch.exporting.programs import export_program, load_program

    export_program(load_program(program) if isinstance(program, Path) else program, name, path)


def _require_torch(what: str) -> None:
    require(what, ("torch", "onnxscript"), "torch")
