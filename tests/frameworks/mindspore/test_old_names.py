import subprocess
import sys

import mindspore

from featherweight import set_random_seed

SCRIPT = """
import sys
from mindspore_gs.quantization.simulated_quantization import SimulatedQuantizationAwareTraining
import featherweight, mindspore, mindspore_gs

for name in ("", ".quantization", ".quantization.simulated_quantization"):
    module = sys.modules["mindspore_gs" + name]
    assert module is sys.modules["featherweight.mindspore" + name]
    assert module.__name__ == module.__spec__.name == "featherweight.mindspore" + name
assert mindspore_gs is featherweight.mindspore and mindspore.__name__ == "mindspore"
assert mindspore_gs.SimulatedQuantizationAwareTraining is SimulatedQuantizationAwareTraining
"""


def test_a_script_gets_our_package_as_mindspore_gs(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "-m", "featherweight", "run", "script.py"], cwd=tmp_path, check=True)


def test_a_seed_reaches_mindspore():
    weights = []
    for seed in (2**40, 2**40, 1):
        set_random_seed(seed)
        weights.append(mindspore.nn.Dense(2, 2).weight.asnumpy().tolist())
    assert weights[0] == weights[1] != weights[2]
