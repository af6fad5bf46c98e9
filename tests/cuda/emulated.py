"""A device for torch that needs no hardware. Its tensors compute on the CPU, and it counts what crosses over.

Like CUDA, it refuses to mix its tensors with the host's, and to give NumPy a view of them. Registering it changes
torch for the whole process, so only a child process imports this.
"""

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from tests.cuda.crossings import note, seen

aten = torch.ops.aten
_setup_privateuseone_for_python_backend("emulated")
torch.emulated.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
torch.autograd.set_multithreading_enabled(False)
DEVICE, _HOST = torch.device("emulated", 0), torch.device("cpu")


class DeviceTensor(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        form = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=DEVICE, **form)
        tensor.held = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return _run(function, args, kwargs or {})

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, context, size, stride):
        return DeviceTensor(inner["held"])

    def __repr__(self):
        return f"DeviceTensor({self.held})"

    def __deepcopy__(self, memo):
        copied = DeviceTensor(self.held.clone())
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copied, self.requires_grad) if is_parameter else copied

    def tolist(self):
        return self.cpu().tolist()

    def data_ptr(self):
        return self.held.data_ptr()


def _run(function, args, kwargs):
    name, target, stays = function.overloadpacket.__name__, kwargs.get("device"), note(function, args, kwargs)
    inner_args, inner_kwargs = tree_map_only(DeviceTensor, lambda x: x.held, (args, kwargs))
    inner_kwargs |= {"device": _HOST} if target and stays else {}
    if name == "convolution_overrideable":
        function = aten.convolution.default
    elif name == "convolution_backward_overrideable":
        function, inner_args = aten.convolution_backward.default, (*inner_args[:3], None, *inner_args[3:])
    result = function(*inner_args, **inner_kwargs)
    if not stays or result is None:
        return result
    return return_and_correct_aliasing(function, args, kwargs, tree_map_only(torch.Tensor, DeviceTensor, result))


def _copy_from(source, target, non_blocking=False):
    seen["sent", "copy_"] += 1
    target.held.copy_(source)
    return target


# For the calls that make a tensor on the device from none.
_FACTORIES, _COPIES = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_FACTORIES.fallback(lambda function, *args, **kwargs: _run(function, args, kwargs), "PrivateUse1")
_COPIES.impl("_copy_from", _copy_from, "PrivateUse1")
