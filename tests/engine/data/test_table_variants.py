"""Tables as spreadsheets and people save them give the clean file's rows, or name the flag that settles the doubt."""

import re

import numpy as np
import pytest

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature, TensorSpec
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.reading import Guesses
from tests.engine.data.inputs import TEXT, TOKENS, descriptions, everything, opened, signature

PAIR = signature(x=("batch", 2))
REVIEWS = "text,label\n{},1\n{},0\n{},1\n"
TEXTS = {
    "cp1251": ["тёплый и смешной фильм", "слишком долго и скучно", "совсем неплохо"],
    "cp1250": ["příliš žluťoučký kůň", "nudný a dlouhý film", "docela dobré"],
    "shift_jis": ["とても面白い映画です", "長くて退屈な話", "悪くないと思う"],
    "gbk": ["这部电影很有意思", "又长又无聊", "还不错"],
    "mac_roman": ["a warm café", "naïve and dull", "not bad"],
}


@pytest.fixture
def table(tmp_path):
    def write_and_open(content, model=PAIR, suffix="csv", **options):
        (path := tmp_path / f"data.{suffix}").write_bytes(content.encode() if isinstance(content, str) else content)
        return opened(path, model, tmp_path, preprocessor=TEXT if model is TOKENS else None, **options)

    return write_and_open


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("texts", TEXTS.values())
def test_unicode_needs_no_flag(table, encoding, texts):
    assert descriptions(table(REVIEWS.format(*texts).encode(encoding), TOKENS)) == texts


@pytest.mark.parametrize(("encoding", "texts"), TEXTS.items())
def test_other_encodings_are_never_read_in_silence(table, encoding, texts):
    content, said = REVIEWS.format(*texts).encode(encoding), []
    try:
        table(content, TOKENS, notes=said)
    except InputError as error:
        said.append(str(error))
    assert "--encoding" in said[0]
    assert descriptions(table(content, TOKENS, encoding=encoding)) == texts


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", "Survey\nExported by,Ann\nDate,2024-01-02\nRows,3\n\nText,Label\na b,1\nc d,0\ne f,1\n"),
        ("csv", "Survey of 2024, second wave\n\nid,text,label\n1,a b,1\n2,c d,0\n3,e f,1\n"),
        ("csv", "\ufefftext,label\na b,1\n\ufefftext,label\nc d,0\ne f,1\n"),
        ("csv", "text,label\r\r\na b,TRUE\r\r\nc d,False\r\r\ne f,true\r\r\n"),
        ("csv", "text,label\na b,1\nc d,0\ne f,1\nTotal,2\n"),
        ("txt", "text\tlabel\r\na b\t1\r\nc d\t0\r\ne f\t1\r\n".encode("utf-16")),
        ("csv", "text;label\na b;1,0\nc d;0,0\ne f;1,0\n"),
        ("json", '[\n {"text": "a b", "label": 1},\n {"text": "c d",\n "label": 0}, {"text": "e f", "label": 1}\n]\n'),
        ("jsonl", '{"text": "a b", "label": 1}\n{"Text": "c d", "LABEL": "0"}\n{"label": true, "text": "e f"}'),
        (
            "jsonl",
            "".join(
                f'{{"text": "{x}", "label": {y}, "meta": {{"a": "b c"}}}}\n'
                for x, y in [("a b", 1), ("c d", 0), ("e f", 1)]
            ),
        ),
    ],
)
def test_texts(table, suffix, content):
    data = table(content, TOKENS, suffix)
    assert (descriptions(data), data.labels.tolist()) == (["a b", "c d", "e f"], [1, 0, 1])


@pytest.mark.parametrize("above", ["", "sentence\n", "Reviews of May\n\nText\n"])
def test_a_lone_column_keeps_its_first_row_and_no_title(table, above):
    texts = ["this one is warm and funny", "it drags"]
    assert descriptions(table(above + "\n".join(texts), TOKENS)) == texts


@pytest.mark.parametrize("text", ['a 5" nail', '"big" is the word', 'she said "no', '"opens only'])
def test_a_stray_quote_in_a_csv_file_swallows_nothing(table, text):
    assert descriptions(table(REVIEWS.format(text, "c d", "e f"), TOKENS)) == [text, "c d", "e f"]


def test_stray_quotes_that_pair_up_across_rows_are_refused(table):
    with pytest.raises(InputError, match=r"Lines 2 to 4 .* one cell"):
        table(REVIEWS.format('"opens it', "c d", 'closes it"'), TOKENS)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('a,b\n"1,400",-0.5\n"12,500.25",2\n', {}),
        ("a;b\n1.400;-0,5\n12.500,25;2\n", {}),
        ("a;b\n1\u202f400;(0,5)\n12 500,25;2\n", {}),
        ("a;b\n1'400;0.5-\n12'500.25;\uff12\n", {}),
        ("2023,2024,label\n1400,-.5,0\n12500.25,+2,1\n", {}),
    ],
)
def test_numbers(table, content, options):
    assert everything(table(content, **options))["x"].tolist() == [[1400, -0.5], [12500.25, 2]]


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [("a;b\n1.250;2\n", 1.25, 1250), ("a;b\n1,250;2\n", 1250, 1.25), ("a\tb\n1.250\t2\n80\t3\n", 1.25, 1250)],
)
def test_a_mark_that_could_be_either_needs_the_flag(table, content, point, comma):
    with pytest.raises(InputError, match=r"line 2 .* '1.250' for 'a'.*--decimal"):
        table(content)
    assert [everything(table(content, decimal=x))["x"][0, 0] for x in ("point", "comma")] == [point, comma]


def test_a_second_table_feeds_its_columns_in_the_order_of_the_first(tmp_path):
    guesses = Guesses((notes := []).append)
    for name, content in (("a.csv", "mass,age\n1,2\n"), ("b.csv", "Age,Mass\n2,1\n")):
        (tmp_path / name).write_text(content)
        assert everything(open_dataset(tmp_path / name, PAIR, scratch=tmp_path, guesses=guesses))["x"].tolist() == [
            [1, 2]
        ]
    assert "'mass', 'age'" in notes[0]


def test_several_inputs_take_as_many_columns_as_they_hold(table):
    model = signature(numbers=("batch", 2))
    model = Signature((*model.inputs, TensorSpec("port", np.dtype(object), ("batch", 1))), model.outputs)
    inputs = everything(table("age,fare,town,label\n22,7.25,Cork,1\n", model))
    assert {name: x.tolist() for name, x in inputs.items()} == {"numbers": [[22, 7.25]], "port": [["Cork"]]}


@pytest.mark.parametrize(
    ("labels", "options", "expected"),
    [
        (["sétosa", "SÉTOSA", "se\u0301tosa", "virginica"], {}, [0, 0, 0, 1]),
        (["true", "true"], {}, [1, 1]),
        (["dog", "dog"], {"classes": "dog,cat"}, [0, 0]),
        (["Cat", "ant"], {}, [0, 1]),
        (["c2", "c10"], {}, [1, 0]),
        (["Cat", "ant"], {"classes": "sorted"}, [0, 1]),
        (["Cat", "ant"], {"classes": "ant,cat"}, [1, 0]),
        (["1", "2"], {"classes": [1, 2]}, [0, 1]),
        (["-1", "1.0"], {"classes": "-1,1"}, [0, 1]),
    ],
)
def test_labels_as_names(table, labels, options, expected):
    assert table("a,b,label\n" + "".join(f"1,2,{x}\n" for x in labels), **options).labels.tolist() == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b,label\n1,2,1\n1,2,ant\n", {}, "several ways.*--classes sorted"),
        ("a,b,label\n1,2,cat\n1,2,CAT\n", {}, "found 1, and the model has 2.*--classes"),
        ("a,b,label\n1,2,cat\n", {"classes": "a,b,cat"}, "has 2 classes, but --classes names 3"),
        ("a,b,label\n1,2 kg,0\n", {}, "'b' has no numbers, but '2 kg'"),
        ("a;b\n1.5;2,5\n", {}, "line 2 .* '2,5' for 'b'"),
        ("a,b\n1,2²\n3,4\n5,6\n", {}, "line 2 .* '2²'"),
        ('{"a": 1, "b": 2}\n{"a": 1, "a": 2}', {"suffix": "jsonl"}, "Line 2 .* same key twice"),
        ('{"x": [1, 2]}\n\n{"x": [1, null]}', {"suffix": "jsonl"}, "line 3"),
        ('[{"a": 1, "b": 2},\n{"a": 1, ', {"suffix": "json"}, "not JSON"),
        ("a,b\n1,2\n", {"encoding": "base64"}, "--encoding such as"),
        (b"a,b\n1,\xff\n", {"encoding": "utf-8"}, "not in the --encoding utf-8"),
    ],
)
def test_refusals(table, content, options, message):
    with pytest.raises(InputError, match=message):
        table(content, **options)


@pytest.mark.parametrize(
    ("content", "suffix", "note"),
    [
        ("text,label\na b,\nc d,\n", "csv", "column 'label' .* is empty"),
        ("Reviews\ntext,label\na b,1\nc d,0\n", "csv", "above line 2"),
        ("text,stars\na b,4\nc d,5\n", "csv", "no labels .* 'stars'.*--label-column"),
        ('{"text": "a b", "label": 1}\n{"label": 0}', "jsonl", "empty texts .* lines 2"),
    ],
)
def test_what_is_missing_is_told(table, content, suffix, note):
    table(content, TOKENS, suffix, notes=(notes := []))
    assert re.search(note, notes[0])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffdog\r\nn0123 tabby, cat\r\n\r\n"),
        ("a.txt", "1 cat\n0 dog\n"),
        ("a.json", '["dog", "cat"]'),
        ("a.json", '{"1": ["n0123", "cat"], "0": ["n0456", "dog"]}'),
        ("a.json", '{"cat": 1, "dog": 0}'),
        ("a.json", '{"model_type": "x", "id2label": {"0": "dog", "1": "cat"}}'),
    ],
)
def test_files_of_class_names(table, tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert table("a,b,label\n1,2,cat\n1,2,Dog\n", classes=str(tmp_path / name)).labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    "lines",
    [
        ["good day\tguten Tag", "thank you\tdanke", "see you\tbis bald"],
        ["Ann:\thello there", "Bo:\thow are you", "Ann:\tquite well"],
        ["1.\ta b", "2.\tc d", "3.\te f"],
    ],
)
def test_lines_with_tabs_but_no_header_or_labels_stay_whole(table, lines):
    assert descriptions(table("\n".join(lines), TOKENS, "txt")) == lines


def test_lines_with_tabs_and_labels_are_a_table(table):
    assert table("a b\t1\nc d\t0\ne f\t1\n", TOKENS, "txt").labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize("texts", [["a b", "c d", "total"], ["born March 3,1990\nin Oslo", "c d", "e f"]])
def test_texts_that_only_resemble_totals_or_swallowed_rows_are_kept(table, texts):
    assert descriptions(table(REVIEWS.format(*(f'"{text}"' for text in texts)), TOKENS)) == texts


@pytest.mark.parametrize(
    ("suffix", "above"),
    [
        ("csv", "Export,2024-01-02,\na,b,target\n"),
        ("csv", "Export,March\nBy,Ann\n\na,b,Class\n"),
        ("txt", "# a b label\n"),
    ],
)
def test_numbers_under_any_title_or_header(table, suffix, above):
    rows = "1.5,2,1\n3,4,0\n5,6,1\n7,8,0\n"
    data = table(above + (rows if suffix == "csv" else rows.replace(",", "  ")), suffix=suffix)
    assert (everything(data)["x"][:2].tolist(), data.labels.tolist()) == ([[1.5, 2], [3, 4]], [1, 0, 1, 0])


@pytest.mark.parametrize("names", [("p_1_11", "p_11_1"), ("T", "t")])
def test_columns_with_like_names_are_kept_apart(table, tmp_path, names):
    guesses, path = Guesses(), tmp_path / "rows.csv"
    for content in "{0},{1}\n1,2\n", "{1},{0}\n2,1\n":
        path.write_text(content.format(*names), encoding="utf-8")
        assert everything(open_dataset(path, PAIR, scratch=tmp_path, guesses=guesses))["x"].tolist() == [[1, 2]]
        inputs = everything(table(content.format(*names), signature(**dict.fromkeys(names, ("batch",)))))
        assert [inputs[name].item() for name in names] == [1, 2]


@pytest.mark.parametrize(
    ("content", "rows"),
    [("0,1\n1,-1\n0,1\n0,0\n", [[1, -1], [0, 1], [0, 0]]), ("0,1\n0.5,1.0\n0,1\n0.0,1.0\n", [[0.5, 1], [0, 1]])],
)
def test_a_row_of_whole_numbers_may_equal_the_header_that_pandas_writes(table, content, rows):
    assert everything(table(content))["x"].tolist() == rows
