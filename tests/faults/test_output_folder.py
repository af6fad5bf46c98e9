"""The output folder: locks, inputs that are in the way, and writes that are cut short."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest

from featherweight import InputError
from featherweight.engine.core.files import file_hash
from featherweight.engine.pipeline.output_folder import OutputFolder, check_output_folder
from tests import graphs
from tests.faults.searches import Killed, compress, files_in


def test_a_second_run_on_a_folder_is_refused_and_changes_nothing(tmp_path):
    result = compress(case := graphs.mlp(), tmp_path)
    with closing(OutputFolder(tmp_path)):
        before = files_in(tmp_path)
        for second in (lambda: compress(case, tmp_path, resume=False), lambda: result.save(tmp_path)):
            with pytest.raises(InputError, match="Another run"):
                second()
        assert files_in(tmp_path) == before
    result.save(tmp_path)


def test_no_step_of_the_final_writes_leaves_a_model_beside_anothers_files(tmp_path, monkeypatch):
    results = [compress(graphs.mlp(seed=seed), None, resume=False) for seed in (0, 1)]
    wholes = []
    for number, result in enumerate(results):
        result.save(tmp_path / str(number))
        wholes.append(files_in(tmp_path / str(number)))

    for steps in count():
        out, left = shutil.copytree(tmp_path / "0", tmp_path / f"out-{steps}"), iter(range(steps))

        def dying(method, out=out, left=left):
            def call(path, *arguments, **options):
                if Path(*arguments or [path]).parent == out and next(left, None) is None:
                    raise Killed
                return method(path, *arguments, **options)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying(Path.replace))
            patch.setattr(Path, "unlink", dying(Path.unlink))
            try:
                results[1].save(out)
                break
            except Killed:
                found = files_in(out)
        assert "model.onnx" not in found or found in wholes
    assert steps > 6 and files_in(out) == wholes[1]


@pytest.mark.parametrize("name", ["model.onnx.data", "plan.safetensors", "history.jsonl"])
def test_external_weights_are_not_overwritten(tmp_path, name):
    case = graphs.mlp()
    onnx.save(graphs.mlp().proto, tmp_path / "m.onnx", save_as_external_data=True, location=name, size_threshold=0)
    before = files_in(tmp_path)
    with pytest.raises(InputError, match="would overwrite the input"):
        compress(case, tmp_path, model=tmp_path / "m.onnx")
    assert files_in(tmp_path) == before


def test_inputs_are_seen_through_links_and_folders(tmp_path):
    for folder in ("out/.featherweight", "images/cat", "pretrained"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("out/model.onnx", "out/.featherweight/m.onnx", "pretrained/config.json"):
        (tmp_path / file).touch()
    for link, target in {"soft.onnx": "out/model.onnx", "alias": "out", "pictures": "images"}.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    (tmp_path / "hard.onnx").hardlink_to(tmp_path / "out/model.onnx")
    for out, source in [
        ("out", "soft.onnx"),
        ("out", "hard.onnx"),
        ("alias", "out/model.onnx"),
        ("out", "out/.featherweight/m.onnx"),
        ("images", "images"),
        ("pictures/new/er", "images"),
        ("pretrained", "pretrained"),
    ]:
        with pytest.raises(InputError, match="the input"):
            check_output_folder(tmp_path / out, (tmp_path / source,))
    check_output_folder(tmp_path / "pretrained/onnx", (tmp_path / "pretrained",))
    check_output_folder(tmp_path, (tmp_path / "images", tmp_path / "out/model.onnx"))


def on_small_disk(folder, options, script):
    """Runs a shell script that sees a file system of its own at `disk`."""
    (folder / "disk").mkdir(exist_ok=True)
    command = ["unshare", "-rm", "sh", "-c"]
    mount = f"mount -t tmpfs -o {options} tmpfs disk"
    if not shutil.which("unshare") or subprocess.run([*command, mount], cwd=folder, capture_output=True).returncode:
        pytest.skip("This system does not let a test mount a file system of its own.")
    case = graphs.mlp(width=384)
    case.save(folder)
    np.savez(folder / "rows.npz", **case.rows)
    run = f"{sys.executable} -m featherweight compress model.onnx --data rows.npz --goal size --resume --json"
    environment = os.environ | {"RUN": run, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    process = subprocess.run([*command, f"{mount}; {script}"], cwd=folder, env=environment, capture_output=True)
    assert b"Traceback" not in process.stderr
    return process.stdout.decode(), process.stderr.decode()


def test_a_read_only_folder_is_refused(tmp_path):
    printed, errors = on_small_disk(tmp_path, "ro", "$RUN --out disk/out; echo $?")
    assert printed == "2\n" and "Cannot write to disk/out" in errors


def test_a_full_output_folder_is_reported_and_holds_no_half_model(tmp_path):
    printed, errors = on_small_disk(tmp_path, "size=120k", "$RUN --out disk; echo $?; ls disk")
    assert printed.split() == ["1", "history.jsonl"]
    assert "The search goes on without" in errors and "no room left in disk" in errors


def test_the_checkpoint_makes_way_for_the_result(tmp_path):
    printed, _ = on_small_disk(tmp_path, "size=660k", "$RUN --out disk && cp disk/model.onnx kept.onnx")
    assert json.loads(printed)["result"]["bytes"] == (tmp_path / "kept.onnx").stat().st_size
    assert file_hash(tmp_path / "kept.onnx") != file_hash(tmp_path / "model.onnx")


def test_a_full_temporary_folder_is_reported_and_left_empty(tmp_path):
    printed, errors = on_small_disk(tmp_path, "size=300k", "TMPDIR=disk $RUN --out out; echo $?; ls disk")
    assert printed == "1\n" and "no room left in the temporary folder" in errors


def test_the_model_and_the_reports_can_be_saved_apart(tmp_path):
    result = compress(graphs.mlp(), None, resume=False)
    result.save(whole := tmp_path / "whole")
    result.save(parts := tmp_path / "parts")
    result.save_model(parts)
    assert {x.name for x in parts.iterdir()} == {"model.onnx", "plan.json", "plan.safetensors", "history.jsonl"}
    result.save_report(parts)
    assert {x.name: file_hash(x) for x in parts.iterdir()} == {x.name: file_hash(x) for x in whole.iterdir()}
