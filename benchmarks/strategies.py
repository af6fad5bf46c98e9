"""How many trials each tuning strategy needs when a few of a model's layers cannot be quantized.

python -m benchmarks.strategies [--seeds 5] [--planted 3]
"""

from __future__ import annotations

import argparse
import logging
import statistics
import tempfile

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from benchmarks.training.printing import print_header, print_row
from featherweight import PostTrainingQuantConfig, quantization, set_random_seed, set_workspace
from featherweight.config import AccuracyCriterion, TuningCriterion
from featherweight.engine.tuning.policies import POLICIES

LAYERS, WIDTH, ROWS = 40, 32, 2000
TOLERANCE, MAX_TRIALS = 0.05, 100


def planted_model(layers: int, planted: list[int], rng: np.random.Generator) -> onnx.ModelProto:
    """A chain of residual layers. A planted one reads its input plus a huge term that its exact weights cancel.

    The term is in every channel and varies by row, so no range, rescaling or correction removes it. Other layers
    differ in how much they add to the chain, so that the noise on a layer's own output is not the whole story.
    """
    nodes, weights, state = [], {}, "x"
    for index in range(layers):
        matrix, source = rng.normal(size=(WIDTH, WIDTH)) / np.sqrt(WIDTH), state
        if index in planted:
            direction = rng.choice([-1.0, 1.0], WIDTH)
            matrix -= np.outer(direction, direction @ matrix) / WIDTH
            weights[f"term{index}"] = direction * rng.uniform(1000, 3000)
            source = f"loud{index}"
            nodes += [
                helper.make_node("ReduceMean", [state], [f"mean{index}"], axes=[1]),
                helper.make_node("Mul", [f"mean{index}", f"term{index}"], [f"added{index}"]),
                helper.make_node("Add", [state, f"added{index}"], [source]),
            ]
        weights[f"w{index}"], weights[f"gain{index}"] = (
            matrix,
            np.array(0.3 if index in planted else rng.uniform(0.05, 0.3)),
        )
        nodes += [
            helper.make_node("MatMul", [source, f"w{index}"], [f"product{index}"], f"layer{index}"),
            helper.make_node("Tanh", [f"product{index}"], [f"bent{index}"]),
            helper.make_node("Mul", [f"bent{index}", f"gain{index}"], [f"step{index}"]),
            helper.make_node("Add", [state, f"step{index}"], [state := f"state{index}"]),
        ]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", WIDTH])] for name in ("x", state)]
    constants = [numpy_helper.from_array(value.astype(np.float32), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "planted", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def tune(strategy: str, seed: int, layers: int = LAYERS, planted: int = 3) -> tuple[int, int | None]:
    """The trials scored, and the layers that end on integer kernels; None if no trial passed."""
    rng = np.random.default_rng(seed)
    model = planted_model(layers, rng.choice(layers, planted, replace=False).tolist(), rng)
    calibration, rows = rng.normal(size=(2, ROWS, WIDTH)).astype(np.float32)
    answers = []

    def agreement(candidate: onnx.ModelProto) -> float:
        answers.append(ort.InferenceSession(candidate.SerializeToString()).run(None, {"x": rows})[0].argmax(1))
        return float((answers[-1] == answers[0]).mean())

    set_random_seed(seed)
    named = {} if strategy == "default" else {"strategy": strategy}
    conf = PostTrainingQuantConfig(
        quant_level=1 if named else "auto",
        accuracy_criterion=AccuracyCriterion(tolerable_loss=TOLERANCE),
        tuning_criterion=TuningCriterion(max_trials=MAX_TRIALS, **named),
    )
    result = quantization.fit(model, conf, [(calibration[:100], 0)], eval_func=agreement)
    return len(answers) - 1, result and result.report.result.integer_kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--planted", type=int, default=3)
    parser.add_argument("--strategies", nargs="+", choices=["default", *POLICIES], default=["default", *POLICIES])
    options = parser.parse_args()
    logging.getLogger("featherweight").setLevel(logging.ERROR)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print_header("Strategy", "Trials, by seed", "Mean", "Layers on integer kernels")
    with tempfile.TemporaryDirectory() as workspace:
        set_workspace(workspace)
        for strategy in options.strategies:
            runs = [tune(strategy, seed, planted=options.planted) for seed in seeds]
            trials = ", ".join(f"{count}{'*' * (kept is None)}" for count, kept in runs)
            kept = [layers for _, layers in runs if layers is not None]
            mean = f"{statistics.mean(count for count, _ in runs):.1f}" if len(kept) == len(runs) else "–"
            print_row(strategy, trials, mean, f"{statistics.mean(kept):.1f}" if kept else "–")
    print(f"\n{options.planted} of {LAYERS} layers are planted. * marks a run that ended without a result.")


if __name__ == "__main__":
    main()
