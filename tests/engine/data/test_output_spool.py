import numpy as np

from featherweight.engine.data.output_spool import OutputSpool


def test_reads_back_every_batch_as_often_as_asked(tmp_path):
    batches = [
        {
            "a/b:0": np.arange(6, dtype=np.float16).reshape(2, 3).T,
            "count": np.array(2),
            "name": np.array(["x"], object),
        },
        {"a/b:0": np.zeros((0, 7), np.float16), "count": np.array(0), "name": np.array(["yz"], object)},
    ]
    spool = OutputSpool(tmp_path / "new", iter(batches))
    assert len(spool) == 2
    for expected, first, second in zip(batches, spool, spool, strict=True):
        assert list(first) == list(expected)
        assert first["a/b:0"].dtype == np.float16
        for name, array in expected.items():
            assert first[name].shape == array.shape
            assert first[name].tolist() == second[name].tolist() == array.tolist()
