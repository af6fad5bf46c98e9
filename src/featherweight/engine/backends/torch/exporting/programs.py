"""Programs made by torch.export, in memory or in a .pt2 file."""

from __future__ import annotations

import tempfile
import zipfile
import zlib
from pathlib import Path
from typing import IO

import torch

from featherweight.engine.backends.onnx.files import write_standalone
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.exporting.export_errors import first_line, silence
from featherweight.engine.backends.torch.exporting.export_names import name_inputs
from featherweight.engine.backends.torch.exporting.float_export import export_module
from featherweight.engine.backends.torch.exporting.reference import answer, verify
from featherweight.engine.backends.torch.exporting.screening import copy_plain_parts, holds_program
from featherweight.engine.core.errors import InputError

_SAVE = "torch.export.save(torch.export.export(model.eval(), example_inputs), 'model.pt2')"


def load_program(path: Path) -> torch.export.ExportedProgram:
    with tempfile.TemporaryFile() as copy:
        try:
            with zipfile.ZipFile(path) as archive:
                if not holds_program(archive):
                    raise InputError(
                        f"{path} holds no exported program; torch.save, TorchScript and AOTInductor write none. "
                        f"Use {_SAVE}."
                    )
                # torch skips the checksums, and would read damaged weights as numbers. Copying checks them.
                copy_plain_parts(archive, path, copy)
        except InputError:
            raise
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or is no .pt2 file ({error}). Write it again with {_SAVE}."
            ) from error
        except OSError as error:
            raise InputError(f"Cannot read the model {path}: {error.strerror}.") from error
        copy.seek(0)
        return _load(copy, path)


def _load(file: IO[bytes], path: Path) -> torch.export.ExportedProgram:
    try:
        with silence():
            return torch.export.load(file)
    except MemoryError:
        raise
    except Exception as error:  # the loader's errors share no base class
        raise InputError(
            f"torch {torch.__version__} cannot load {path}: {first_line(error.__context__ or error)}. "
            "Save it again with this version, from a model on the CPU that takes and returns tensors, tuples or dicts."
        ) from error


def export_program(program: torch.export.ExportedProgram, name: str, path: Path) -> None:
    """With the free axes that the program has: whatever it fixed may have shaped its graph."""
    if program.example_inputs is None:
        raise InputError(f"{name} was saved without its example inputs. Keep them: {_SAVE}.")
    _refuse_training(program, name)
    with silence():
        module = program.module(check_guards=False)
    call = Call(*program.example_inputs)
    expected = answer(module, call)
    model = export_module(module, call, dynamic_axes=_free_axes(program, name_inputs(module, call)))
    write_standalone(model, path)
    verify(path, name, [(call, expected)])


def _free_axes(program: torch.export.ExportedProgram, names: list[str]) -> dict[str, dict[int, str]]:
    inputs = [x for x in program.graph.find_nodes(op="placeholder") if x.name in program.graph_signature.user_inputs]
    tensors = [node.meta["val"] for node in inputs if isinstance(node.meta.get("val"), torch.Tensor)]
    axes: dict[str, dict[int, str]] = {}
    labels: dict[str, str] = {}
    for name, tensor in zip(names, tensors, strict=True):
        for axis, size in enumerate(tensor.shape):
            if not str(size).isdigit():
                label = "batch" if axis == 0 else f"{name}_axis_{axis}"
                axes.setdefault(name, {})[axis] = labels.setdefault(str(size), label)
    return axes


def _refuse_training(program: torch.export.ExportedProgram, name: str) -> None:
    for node in program.graph.nodes:
        if not isinstance(node.target, torch._ops.OpOverload):
            continue
        given = dict(zip((x.name for x in node.target._schema.arguments), node.args, strict=False)) | node.kwargs
        drops = given.get("train") and (given.get("p") or given.get("dropout"))
        if drops or (given.get("training") and given.get("running_mean") is not None):
            raise InputError(f"{name} was exported in training mode, as its {node.name} shows. Use {_SAVE}.")
