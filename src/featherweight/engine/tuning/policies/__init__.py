"""Orders in which to give precision back, for users who name one. The default is in `tuning/ladder.py`."""

from collections.abc import Callable

from featherweight.engine.tuning.policies import ranked, sampled, staged
from featherweight.engine.tuning.policies.attempts import Attempts

POLICIES: dict[str, Callable[[Attempts], None]] = {
    "basic": staged.basic,
    "conservative": staged.conservative,
    "mse": ranked.by_layer_error,
    "mse_v2": ranked.by_output_error,
    "hawq_v2": ranked.by_curvature,
    "random": sampled.at_random,
    "exhaustive": sampled.exhaustively,
    "bayesian": sampled.bayesian,
    "tpe": sampled.tpe,
}
