"""The names by which the 2.x API knows each framework."""

from featherweight.config import checks

PYTORCH = "pytorch", "pytorch_fx"
FRAMEWORKS = *PYTORCH, "onnxruntime", "onnxrt_qlinearops", "onnxrt_integerops", "onnxrt_qdq", "mxnet"


def check_framework(name: str) -> str:
    return checks.one_of(*FRAMEWORKS)("framework", name)
