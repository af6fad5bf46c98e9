import json
import math
from dataclasses import replace

import numpy as np
import pytest

from featherweight.engine.report.json_report import to_json
from tests.engine.report import samples


def test_has_the_documented_fields():
    data = json.loads(to_json(samples.typical()))
    assert data.keys() >= {"version", "environment", "budget", "original", "result", "speedup", "layers", "trials"}
    assert data["version"] == 1
    assert [data["result"][key] for key in ("score", "latency_ms", "p95_ms", "bytes")] == [0.9071, 13.1, 14.3, 67400000]
    assert data["trials"][0]["outcome"] == "probed"


def test_numbers_that_json_lacks_become_null():
    base = samples.typical()
    recipe = {"alpha": np.float32(0.5), "range": np.array([np.nan, 1]), "float": frozenset("ba")}
    report = replace(
        base,
        result=replace(base.result, score=np.float32("inf"), bytes=np.int64(3), interval=(-math.inf, 1.0)),
        trials=[replace(base.trials[0], recipe=recipe)],
    )
    data = json.loads(to_json(report), parse_constant=pytest.fail)
    assert [data["result"][key] for key in ("score", "bytes", "interval")] == [None, 3, [None, 1.0]]
    assert data["trials"][0]["recipe"] == {"alpha": 0.5, "range": [None, 1.0], "float": ["a", "b"]}
