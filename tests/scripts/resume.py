"""Tune until Ctrl-C; given a snapshot, go on from there, then rebuild a trial without any data."""

import json
import sys

import bars
from network import loader, predict, trained
from neural_compressor import PostTrainingQuantConfig, quantization, set_random_seed, set_resume_from, set_workspace
from neural_compressor.config import AccuracyCriterion, TuningCriterion
from neural_compressor.utils.utility import get_tuning_history, recover

resuming = len(sys.argv) > 1
set_random_seed(9527)
set_workspace("second" if resuming else "first")
if resuming:
    set_resume_from(sys.argv[1])

model = trained()
expected = predict(model, bars.VALIDATION)
scores = []


def eval_func(model):
    """One less the largest change in a logit: the first trial, all in int8, misses the goal."""
    if not resuming and len(scores) == 2:
        raise KeyboardInterrupt
    scores.append(1 - (predict(model, bars.VALIDATION) - expected).abs().max().item())
    return scores[-1]


conf = PostTrainingQuantConfig(
    quant_level=1,
    tuning_criterion=TuningCriterion(strategy="mse_v2", max_trials=5),
    accuracy_criterion=AccuracyCriterion(criterion="absolute", tolerable_loss=0.5),
)
q_model = quantization.fit(model, conf, calib_dataloader=loader(bars.TRAIN), eval_func=eval_func)

snapshot = ("second" if resuming else "first") + "/history.snapshot"
history = get_tuning_history(snapshot)[0]["history"]
results = {"found": q_model is not None, "scores": list(scores), "history": [t["tune_result"][0] for t in history]}
if resuming:
    results["recovered"] = [eval_func(recover(trained(), snapshot, number)) for number in (0, len(history) - 1)]
print(json.dumps(results))
