"""Numbers and names as text, the same in the terminal and on the page."""

from __future__ import annotations

import math
import re

from featherweight.engine.data.metrics import MAX_DB

MISSING = "–"

_FRACTION = re.compile(r"accuracy|top-?\d+|(entity_)?f1|agreement")
_LINE_BREAKS = re.compile(r"[\t\n\r\u2028\u2029]+")
# Control codes drive terminals, direction overrides reorder the text after them, and surrogates cannot be encoded.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with whatever could act on a display spelled out as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], _LINE_BREAKS.sub(" ", text))


def is_fraction(metric: str) -> bool:
    """Whether the metric runs from 0 to 1 and is shown in percent."""
    return _FRACTION.fullmatch(metric) is not None


def is_exact(metric: str, value: float) -> bool:
    return metric == "sqnr" and value >= MAX_DB


def metric_title(metric: str) -> str:
    if metric.startswith("top") and is_fraction(metric):
        return f"Top-{metric.removeprefix('top').lstrip('-')} accuracy"
    titles = {"accuracy": "Accuracy", "agreement": "Agreement", "cosine": "Cosine similarity"}
    titles |= {"entity_f1": "Entity F1", "spearman": "Spearman correlation", "rank_agreement": "Rank agreement"}
    titles |= {"perplexity": "Perplexity", "kl": "KL divergence"}
    return metric.upper() if metric in ("f1", "sqnr", "mse") else titles.get(metric, metric)


def score(metric: str, value: float | None) -> str:
    if value is None:
        return MISSING
    if is_exact(metric, value):
        return "exact"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else _minus(value, "∞")
    if is_fraction(metric):
        return _minus(value, f"{abs(value):.2%}")
    if metric == "sqnr":
        return _minus(value, f"{abs(value):.1f} dB")
    return _minus(value, _plain_score(metric, abs(value)))


def decibels(value: float | None) -> str:
    return score("sqnr", value)


def interval(metric: str, bounds: tuple[float, float] | None) -> str:
    if bounds is None:
        return MISSING
    low, high = (score(metric, bound) for bound in bounds)
    return low if low == high else f"{low} to {high}"


def score_change(metric: str, before: float, after: float) -> str:
    if before == after:
        return "same"
    change = after - before
    # A distance from "exact" would only measure the cap.
    if not math.isfinite(change) or is_exact(metric, max(before, after)):
        return MISSING
    sign = "−" if change < 0 else "+"
    if is_fraction(metric):
        return f"{sign}{abs(change) * 100:.2f} points"
    return f"{sign}{abs(change):.1f} dB" if metric == "sqnr" else sign + _plain_score(metric, abs(change))


def milliseconds(value: float | None) -> str:
    return MISSING if value is None or not math.isfinite(value) else f"{_three_digits(value)} ms"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def size(count: int | None) -> str:
    """Bytes in decimal units, as `--max-size` reads them."""
    if count is None:
        return MISSING
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{_three_digits(count / scale)} {unit}"
    return f"{count} B"


def factor(value: float | None) -> str:
    return MISSING if value is None or not math.isfinite(value) else f"{value:.2f}×"


def gain(ratio: float, better: str, worse: str) -> str:
    """A ratio of before to after in words, such as "2.50× faster" or "1.10× slower"."""
    if not 0 < ratio < math.inf:
        return MISSING
    text = factor(max(ratio, 1 / ratio))
    return "same" if text == factor(1) else f"{text} {better if ratio > 1 else worse}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _plain_score(metric: str, value: float) -> str:
    if metric in ("cosine", "rank_agreement"):
        return f"{value:.5f}"
    return f"{value:,.0f}" if 1e3 <= value < 1e9 else f"{value:.4g}"


def _minus(value: float, magnitude: str) -> str:
    return f"−{magnitude}" if value < 0 else magnitude


def _three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(rounded))) if rounded > 0 else 0
    return f"{value:,.{decimals}f}"
