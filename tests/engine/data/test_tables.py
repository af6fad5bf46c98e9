import pytest

from featherweight.engine.core.errors import InputError
from tests.engine.data.inputs import TEXT, TOKENS, VECTORS, descriptions, everything, opened, signature

CLEAN = 'sentence,label\n"warm, funny café",1\nit drags,0\nnot bad,1\n'
TEXTS = ["warm, funny café", "it drags", "not bad"]


@pytest.fixture
def table(tmp_path):
    def write_and_open(content, suffix="csv", model=TOKENS, **options):
        path = tmp_path / f"data.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return opened(path, model, tmp_path, preprocessor=TEXT if model is TOKENS else None, **options)

    return write_and_open


def test_text_is_padded_to_the_longest_of_its_batch(table):
    first, second = table(CLEAN).batches(2)
    assert list(first.inputs) == ["input_ids", "attention_mask"]
    assert first.inputs["input_ids"].tolist() == [[5, 5, 4], [2, 5, 0]]
    assert first.inputs["attention_mask"].dtype == "int64"
    assert second.inputs["input_ids"].tolist() == [[3, 3]]


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("csv", CLEAN.encode("utf-8-sig")),
        ("csv", CLEAN.encode("utf-16")),
        ("csv", CLEAN.encode("cp1252")),
        ("CSV", CLEAN.replace("\n", "\r\n")),
        ("csv", "Reviews,\n\n" + CLEAN + ",\n\n"),
        ("csv", "# exported, today, by hand\n" + CLEAN),
        ("csv", "Input,Answer\n" + CLEAN),
        ("csv", CLEAN.partition("\n")[2]),
        ("csv", "LABEL;Text\npositive;warm, funny café\nNegative;it drags\nPOSITIVE;not bad"),
        ("csv", "sep=|\nbody|target\nwarm, funny café|1.0\nit drags|0.0\nnot bad|1.0"),
        ("csv", ',user,body,mood\n0,al,"warm, funny café",1\n1,bo,it drags,0\n2,cy,not bad,1'),
        ("tsv", "warm, funny café\tpositive\nit drags\tnegative\nnot bad\tpositive\n"),
        ("jsonl", "\n\n".join(f'{{"text": "{text}", "label": {1 - row % 2}}}' for row, text in enumerate(TEXTS))),
    ],
)
def test_messy_forms_give_the_clean_result(table, suffix, content):
    data = table(content, suffix)
    assert descriptions(data) == TEXTS
    assert data.labels.tolist() == [1, 0, 1]


@pytest.mark.parametrize("texts", [['"opens it', "plain row", 'closes it"'], ['" big " is the word', 'a 5" nail']])
def test_stray_quotes_in_tsv_swallow_nothing(table, texts):
    assert descriptions(table("sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in texts), "tsv")) == texts


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_a_quoted_cell_may_span_lines(table, suffix, delimiter):
    content = 'text,label\n"two\n""lines""",1\none line,0\n'.replace(",", delimiter)
    assert descriptions(table(content, suffix)) == ['two\n"lines"', "one line"]


def test_one_column_is_not_cut_at_its_commas(table):
    texts = ["warm, funny", "slow, dull", "fine", "odd, long"]
    assert descriptions(table("\n".join(["sentence", *texts]), "tsv")) == texts


def test_emoji_survive(table):
    texts = ["Sumo 👨\u200d🔬 ✅", "It drags, on and on"]
    assert descriptions(table("".join(f'{{"text": "{text}"}}\n' for text in texts), "jsonl")) == texts


def test_pairs(table):
    content = "hypothesis,premise,label\nb,aa aa,1\n"
    assert everything(table(content))["input_ids"].tolist() == [[2, 2, 99, 1]]
    assert descriptions(table(content, input_columns=["Hypothesis", "premise"])) == ["b | aa aa"]


def test_plain_text(table):
    data = table("one, two\r\n\r\nthree\u2028four\n", "txt")
    assert descriptions(data) == ["one, two", "three\u2028four"]
    assert data.labels is None


@pytest.mark.parametrize(
    ("suffix", "content", "options"),
    [
        ("csv", "id,a,b,c,label,note\n7,1.5,2,-3e1,1,measured twice\n8,0,0.25,6,0,\n", {}),
        ("csv", "a;b;c;class\n1,5;2;-30;yes\n0;0,25;6;no\n", {}),
        ("csv", "1.5,2,-30,1\n0,0.25,6,0\n", {"label_column": "4"}),
        ("csv", "c,b,a,z,y\n-30,2,1.5,9,1\n6,0.25,0,9,0\n", {"input_columns": ["a", "b", "c"]}),
        ("jsonl", '{"features": [1.5, 2, -30], "label": 1}\n{"features": [0, 0.25, 6], "label": 0}', {"limit": 1}),
    ],
)
def test_numbers_feed_a_tabular_model(table, suffix, content, options):
    data = table(content, suffix, VECTORS, **options)
    assert everything(data)["x"].tolist() == [[1.5, 2, -30], [0, 0.25, 6]]
    assert data.labels.tolist() == [1, 0]


def test_a_column_per_input(table):
    inputs = everything(table("Mass,other,age\n1,2,3\n", model=signature(age=("batch", 1), mass=("batch",))))
    assert {name: array.tolist() for name, array in inputs.items()} == {"age": [[3]], "mass": [1]}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("text,label\n", {}, "no rows"),
        (bytes(range(256)), {}, "not a text file"),
        ("title,body,label\na b,c d,1\n", {}, "'title', 'body'.*--input-columns"),
        ("text,a,b\nx y,0,1\n", {}, "could be 'a', 'b'.*--label-column"),
        (CLEAN, {"label_column": "stars"}, "'stars'.*'sentence', 'label'"),
        (CLEAN + "so so,neutral\n", {}, "'neutral'.*'NEGATIVE', 'POSITIVE'"),
        (CLEAN + "so so,\n", {}, "Line 5 .* no value for 'label'"),
        (CLEAN + "so, so,1\n", {}, "line 5 has 3 cells"),
        ('{"text": "a"}\n{"text"\n', {"suffix": "jsonl"}, "Line 2 .* not JSON"),
        (CLEAN, {"model": VECTORS}, "no tokenizer"),
        ("a,b\n1,2\n", {"model": VECTORS}, r"float32\[batch, 3\].* 2 columns"),
        ("a,b,c\n1,2,3\n1,nan,3\n", {"model": VECTORS}, "line 3 .* 'nan' for 'b'"),
        ('a,b,c\n1,2,"1,234"\n', {"model": VECTORS}, "line 2 .* '1,234' for 'c'"),
    ],
)
def test_refusals(table, content, options, message):
    with pytest.raises(InputError, match=message):
        table(content, **options)
