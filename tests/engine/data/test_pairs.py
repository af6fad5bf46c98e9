"""Pairs for an embedding model."""

from dataclasses import replace

import numpy as np
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import TensorSpec
from featherweight.engine.data.readers import open_dataset
from tests.engine.data.inputs import TEXT, TOKENS, everything, opened

ENCODER = replace(TOKENS, outputs=(TensorSpec("sentence_embedding", np.dtype("float32"), ("batch", 8)),))
IDS = np.array([[[1, 2], [3, 0]], [[4, 1], [2, 2]]])
FORMS = {
    "named.tsv": "Source\tPair\t\tRating\n"
    "year\tsentence1\tsentence2\tscore\n2012\ta bb\tccc\t4.5\n2013\tdddd a\tbb bb\t0\n",
    "other.csv": "left;right;gold\na bb;ccc;4,5\ndddd a;bb bb;0\n",
    "rows.jsonl": '{"text1": "a bb", "text2": "ccc", "label": 4.5}\n{"text1": "dddd a", "text2": "bb bb", "label": 0}',
    "tuples": [("a bb", "ccc", 4.5), ("dddd a", "bb bb", 0.0)],
    "dicts": [{"text1": "a bb", "text2": "ccc", "score": 4.5}, {"text1": "dddd a", "text2": "bb bb", "score": 0.0}],
    "arrays": {"input_ids": IDS, "attention_mask": IDS > 0, "label": np.array([4.5, 0])},
}


def read(data, folder, **options):
    return opened(data, ENCODER, folder, preprocessor=replace(TEXT, class_names=None), **options)


@pytest.mark.parametrize("name", [*FORMS, "arrays.npz"])
def test_each_side_is_a_row_of_its_own(tmp_path, name):
    if name == "arrays.npz":
        np.savez(tmp_path / name, **FORMS["arrays"])
    elif "." in name:
        (tmp_path / name).write_text(FORMS[name])
    options = {"input_columns": ["left", "right"]} if name == "other.csv" else {}
    pairs = read(tmp_path / name if "." in name else FORMS[name], tmp_path, **options)
    assert pairs.has_pairs
    assert pairs.labels.tolist() == [4.5, 0]
    assert everything(pairs[::-1].unpaired())["input_ids"].tolist() == [[4, 1], [2, 2], [1, 2], [3, 0]]
    assert pairs.unpaired().labels is None


def test_any_two_columns_of_prose_are_a_pair_and_only_numbers_are_scores(tmp_path):
    (path := tmp_path / "a.csv").write_text("anchor,positive,label\na b,c d,entailment\ne f,g h,neutral\n")
    pairs = read(path, tmp_path)
    assert (pairs.describe(1), pairs.labels) == ("e f | g h", None)
    path.write_text("anchor,positive,votes,year\na b,c d,1,2012\ne f,g h,2,2013\n")
    with pytest.raises(InputError, match="could be 'votes', 'year'"):
        read(path, tmp_path)


@pytest.mark.parametrize(("row", "message"), [("e f,g h,NaN", "line 4 .* has 'NaN'"), ("e f,,3", "Line 4")])
def test_a_row_that_is_no_scored_pair_is_refused(tmp_path, row, message):
    (path := tmp_path / "a.csv").write_text(f"text1,text2,score\na b,c d,1\nb c,d e,2\n{row}\n")
    with pytest.raises(InputError, match=message):
        read(path, tmp_path)


def test_tags_of_rows_of_different_lengths_are_padded(tmp_path):
    rows = [{"input_ids": ids, "attention_mask": [1] * len(ids), "labels": ids} for ids in ([1], [0, 1, 1])]
    assert open_dataset(rows, TOKENS, scratch=tmp_path).labels.tolist() == [[1, -100, -100], [0, 1, 1]]
