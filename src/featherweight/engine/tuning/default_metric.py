"""The metric for a user who named none, where the kind of model or of data suggests a better one than the usual."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.embeddings import embeds_text
from featherweight.engine.data.metrics import Evidence
from featherweight.engine.data.metrics.classifier import Classifier
from featherweight.engine.data.metrics.entities import names_entities
from featherweight.engine.data.metrics.ranks import is_one_number_a_row
from featherweight.engine.data.padding import MASK, is_per_token
from featherweight.engine.tuning.budget import DEFAULT_FLOORS, Budget


def suited_to_data(budget: Budget, dataset: Dataset, class_names: Sequence[str] | None) -> Budget:
    labels = dataset.labels
    if not budget.is_default or labels is None:
        return budget
    if dataset.has_pairs:
        return replace(budget, metric="spearman", is_default=False)
    if labels.ndim == 2 and names_entities(class_names):  # most words are no entity, so accuracy would hide much
        return replace(budget, metric="entity_f1", is_default=False)
    return budget


def suited_to_outputs(budget: Budget, inputs: Arrays, outputs: Arrays, size: int, *, has_pairs: bool) -> Budget:
    """From the original's first batch."""
    name, output = next(iter(outputs.items()))
    is_score = is_one_number_a_row(output, size)
    if budget.metric == "spearman" and not (has_pairs or is_score):
        raise InputError(
            "Expected pairs for spearman, or a model that gives one number a row. Pairs are a table of two texts and a "
            "score, or arrays of the shape [pairs, 2, ...] with one label a pair. For single rows, use --metric cosine."
        )
    if budget.is_default and embeds_text(inputs, outputs):
        floor = DEFAULT_FLOORS["cosine"] if budget.metric == "sqnr" else budget.min_score
        return replace(budget, metric="cosine", min_score=floor, guessed=False, is_default=False)
    if not budget.guessed or budget.metric != "agreement" or _classifies(inputs, outputs, size):
        return budget
    if is_score and MASK in inputs:  # a reranker
        return replace(budget, metric="rank_agreement", guessed=False, is_default=False)
    raise InputError(
        "Without labels, --max-drop limits how many answers change. Expected a classifier, found the output "
        f"{name}: {output.dtype}{list(output.shape)}. Use --min-score 20 (SQNR in dB) instead, or --metric agreement "
        f"if these are class scores{', or --metric rank_agreement if only their order matters' * is_score}."
    )


def _classifies(inputs: Arrays, outputs: Arrays, size: int) -> bool:
    name, output = next(iter(outputs.items()))
    try:
        return Classifier(Evidence([outputs], size)).is_evident or ("logit" in name and is_per_token(output, inputs))
    except InputError:
        return False
