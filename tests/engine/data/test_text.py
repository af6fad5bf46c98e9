from pathlib import Path

from featherweight import adaptor
from featherweight.engine.data.readers.lines import read_lines


def test_rare_characters_in_utf8_are_not_taken_for_windows_1252(tmp_path):
    text = Path(adaptor.__file__).with_name("mxnet.yaml").read_text().replace("int8, fp32", "囤疵旱饵")
    (tmp_path / "text").write_text(text, encoding="utf-8")
    assert read_lines(tmp_path / "text") == text.split("\n")
