import numpy as np

from benchmarks.cuts.rivals import contenders
from benchmarks.race.results import OPENVINO
from benchmarks.race.workload import Workload
from tests import graphs


def test_the_peers_of_the_cuts_suit_the_model_and_the_runtime(tmp_path):
    case = graphs.residual_convnet()
    case.save(tmp_path, "model.onnx")
    for split in ("calib", "tune"):
        np.savez(tmp_path / f"{split}.npz", **case.rows)
    workload = Workload(tmp_path, tmp_path / "work")
    names = {recipe.name.removesuffix("-reduced") for recipe in contenders(workload).recipes}
    assert names == {"static", "percentile", "nncf"}
    assert [recipe.name for recipe in contenders(workload, OPENVINO).recipes] == ["nncf"]
