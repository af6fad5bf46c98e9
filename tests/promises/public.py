"""Which names are public: those in a module's `__all__`, and those listed here."""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType

import featherweight

# Each of these can be imported only where its framework is installed, and so has a snapshot of its own.
FRAMEWORKS = "mxnet", "mindspore"
GROUPS = "python", *FRAMEWORKS

WITHOUT_ALL = {
    "conf.dotdict": "DotDict deep_get deep_set",
    "data.dataloaders": "DATALOADERS DataLoader",
    "data.dataloaders.base_dataloader": "BaseDataLoader",
    "data.dataloaders.pytorch_dataloader": "PyTorchDataLoader",
    "experimental.component": "Component",
    "experimental.distillation": "Distillation",
    "experimental.pruning": "Pruning",
    "experimental.quantization": "Quantization",
    "experimental.scheduler": "Scheduler",
    "model.onnx_model": "ONNXModel",
    "model.torch_model": "PyTorchModel",
    "model.mxnet_model": "MXNetModel",
    "utils.constant": "BF16 FP32",
    "utils.logger": "debug error fatal info level log show_library_messages warn warning",
    "utils.pytorch": "load",
}
# Programs get these back from us, and neither import nor make them. So only their members are promised.
RETURNED = {
    "engine.backends.torch.shrinking.report": "ShrinkReport Resized Stayed",
    "engine.report.schema": "Report Environment BudgetSummary Measurement LayerSummary CutSummary "
    "LanguageSummary LanguageFigures Generation",
    "engine.tuning.trial": "Trial",
    "engine.tuning.verdict": "ClassChange RowChange",
    "model.mindspore_model": "MindSporeModel",
    "training.hooked_pruning": "Pruning",
}
# Public classes that the engine also works with. Only these of their members are for programs.
PARTLY_PUBLIC = {"featherweight.Result": "model plan report save save_model save_report"}


def group_of(module):
    return next((name for name in FRAMEWORKS if name in module), "python")


def modules():
    """The names of the public modules, with the shortest first. None is imported."""
    package = Path(featherweight.__file__).parent
    found = {f"featherweight.{name}" for name in WITHOUT_ALL}
    for file in package.rglob("*.py"):
        parts = file.relative_to(package.parent).with_suffix("").parts
        if not {"engine", "cli"} & set(parts) and re.search(r"^__all__\b", file.read_text("utf-8"), re.MULTILINE):
            found.add(".".join(parts).removesuffix(".__init__"))
    return sorted(found, key=lambda name: (name.count("."), name))


def names(group):
    """Each public object by its dotted name. A class that is only returned is named `returned.Class`."""
    found = {}
    for path in filter(lambda path: group_of(path) == group, modules()):
        module = import_module(path)
        listed = WITHOUT_ALL.get(path.partition(".")[2], "").split()
        found |= {
            f"{path}.{name}": getattr(module, name) for name in sorted({*listed, *getattr(module, "__all__", ())})
        }
    for path, listed in RETURNED.items():
        if group_of(path) == group:
            found |= {f"returned.{x}": getattr(import_module(f"featherweight.{path}"), x) for x in listed.split()}
    # Another project's module, such as `mx`, is a value like any other.
    return {name: x for name, x in found.items() if not isinstance(x, ModuleType) or x.__name__ != name}
