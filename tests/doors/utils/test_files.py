import io
import os
import sys
import threading

import numpy as np
import pytest

from featherweight import InputError
from featherweight.utils.utility import CaptureOutputToFile, dump_data_to_local, fault_tolerant_file, load_data_from_pkl


def test_a_file_is_replaced_only_on_success(tmp_path):
    path = tmp_path / "state"
    with fault_tolerant_file(str(path)) as file:
        file.write(b"old")
        assert not path.exists()
    with pytest.raises(KeyboardInterrupt), fault_tolerant_file(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])
    with fault_tolerant_file(path) as file, file:
        file.write(b"new")
    assert path.read_bytes() == b"new"
    with pytest.raises(InputError, match="folder"), fault_tolerant_file(tmp_path):
        pass


def test_pickles(tmp_path):
    folder = tmp_path / "new" / "folder"
    assert dump_data_to_local({"a": np.arange(3)}, str(folder), "data.pkl") is None
    with pytest.raises(TypeError):
        dump_data_to_local(threading.Lock(), folder, "data.pkl")
    assert load_data_from_pkl(str(folder), "data.pkl")["a"].tolist() == [0, 1, 2]
    with pytest.raises(FileNotFoundError, match=r"other\.pkl"):
        load_data_from_pkl(folder, "other.pkl")
    (folder / "data.pkl").write_bytes((folder / "data.pkl").read_bytes()[:-9])
    with pytest.raises(InputError, match="not a whole pickle"):
        load_data_from_pkl(folder, "data.pkl")
    assert all("can run any code" in function.__doc__ for function in (dump_data_to_local, load_data_from_pkl))


def test_only_the_block_is_captured_even_if_it_fails(tmp_path):
    with (tmp_path / "stream").open("w") as stream:
        stream.write("before ")
        with pytest.raises(ZeroDivisionError), CaptureOutputToFile(tmp_path / "captured", stream):
            os.write(stream.fileno(), b"native ")
            stream.write("buffered")
            _ = 1 / 0
        stream.write("after")
    assert [(tmp_path / name).read_text() for name in ("stream", "captured")] == ["before after", "native buffered"]


def test_native_output_is_captured_when_the_stream_is_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    with CaptureOutputToFile(tmp_path / "captured", sys.stderr):
        os.write(2, b"native")
    assert (tmp_path / "captured").read_text() == "native"
    with pytest.raises(InputError, match="stream"):
        CaptureOutputToFile(tmp_path / "captured", io.StringIO())
