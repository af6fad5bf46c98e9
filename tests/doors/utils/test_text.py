import numpy as np
import pytest

from featherweight.utils.utility import Statistics, get_all_fp32_data, str2array


@pytest.mark.parametrize(
    "array",
    [
        np.arange(-5, 55).reshape(2, 3, 10),
        np.array([[1.0, -2.5e-7], [np.nan, -np.inf]]),
        np.array([1.0, 20.0]),
        np.array([True, False]),
        np.array([]),
        np.array(3),
    ],
)
@pytest.mark.parametrize("printed", [str, lambda x: np.array2string(x, separator=", "), lambda x: repr(x.tolist())])
def test_printed_arrays_are_read_back(array, printed):
    np.testing.assert_array_equal(str2array(printed(array)), array, strict=True)
    np.testing.assert_array_equal(get_all_fp32_data(printed(array)), array.ravel().astype(float), strict=True)


def test_rows_need_no_separator():
    assert str2array("[[1 2][3 4]]").tolist() == str2array("[ 1 2 ][3 4]").tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[1 2", "brackets"),
        ("1]", "brackets"),
        ("", "brackets"),
        ("[[1] [2 3]]", "equally long"),
        ("[1 two]", "'two'"),
        (str(np.arange(2000)), "cut short"),
    ],
)
def test_a_bad_array_is_explained(text, cause):
    with pytest.raises(AssertionError, match=cause):
        str2array(text)


def test_a_table_leaves_out_what_is_empty():
    lines = []
    data = [["Conv", 0, 0, 12], ["Relu", 0, 0, 0], ["MatMul", 0, None, 3]]
    Statistics(data, "Layers", ["Type", "Total", "BF16", "INT8"], lines.append).print_stat()
    assert lines == [
        "|****************Layers****************|",
        "+-------------+------------+-----------+",
        "|     Type    |   Total    |    INT8   |",
        "+-------------+------------+-----------+",
        "|     Conv    |     0      |     12    |",
        "|    MatMul   |     0      |     3     |",
        "+-------------+------------+-----------+",
    ]


def test_a_table_is_logged_and_as_wide_as_its_header(caplog):
    table = Statistics([["50%", 1]], "h" * 60, ["a", "b"])
    table.print_stat()
    table.print_stat()
    assert [len(line) for line in caplog.messages] == [62] * 12
    with pytest.raises(AssertionError, match="field_names"):
        Statistics([[1]], "", ["a", "b"]).print_stat()
