"""The names by which the 2.x API knows each framework."""

from featherweight.config import checks

PYTORCH = "pytorch", "pytorch_fx"
FRAMEWORKS = *PYTORCH, "onnxruntime", "onnxrt_qlinearops", "onnxrt_integerops", "onnxrt_qdq", "mxnet"
DEVICES = "cpu", "gpu", "npu", "xpu"
BACKENDS = "default", "ipex", "itex", *(f"onnxrt_{name}_ep" for name in ("trt", "cuda", "dnnl", "dml"))


def check_framework(name: str) -> str:
    return checks.one_of(*FRAMEWORKS)("framework", name)
