"""Each oversized file is refused by a process whose memory and processor time are capped."""

import io
import json
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest

from featherweight.conf.reading import read_yaml
from featherweight.engine.core import limits
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.json_text import parse_json
from tests.engine.data.inputs import TEXT, TOKENS, VECTORS, descriptions, opened, signature

pytest.importorskip("resource")

CHILD = """
import json, os, resource, sys
from pathlib import Path
os.environ["OPENBLAS_NUM_THREADS"] = "1"
from featherweight.conf.reading import read_yaml
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.plan import Plan
from featherweight.metric.box_classes import class_numbers
from tests.engine.data.inputs import TEXT, TOKENS, opened, signature
import psutil

memory = psutil.Process().memory_info().vms + 800_000_000
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
folder = Path(sys.argv[1])
READERS = {
    "config": read_yaml,
    "boxes": class_numbers,
    "plan": Plan.load,
    "classes": lambda path: opened(path, TOKENS, folder, classes=path),
    "text": lambda path: opened(path, TOKENS, folder, preprocessor=TEXT),
    "array": lambda path: opened(path, signature(x=("batch", "n")), folder),
    "image": lambda path: opened(path, signature(x=("batch", 3, 8, 8)), folder, mean=0),
}
found = {}
for path in sorted(folder.iterdir()):
    try:
        READERS[path.name.partition("-")[0]](path)
    except (InputError, MemoryError, RecursionError) as error:
        found[path.name] = f"{type(error).__name__}: {error}"[:500]
print(json.dumps(found))
"""


def aliases(opening, closing):
    lines = [f"a{n}: &a{n} {opening}{', '.join([f'*a{n - 1}'] * 9)}{closing}" for n in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *lines])


def array_header(shape, dtype="<f4"):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


def packed(method=zipfile.ZIP_DEFLATED, **members):
    """Each member claims a terabyte, as the directory of a real bomb would."""

    def write(path):
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, content in members.items():
                archive.writestr(f"{name}.npy", content)
                archive.getinfo(f"{name}.npy").file_size = 10**12

    return write


def sparse(size, start=b""):
    def write(path):
        with path.open("wb") as file:
            file.write(start)
            file.truncate(size)

    return write


def png(width, height):
    def write(path):
        chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(bytes(99))
        body = b"".join(struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
        path.mkdir()
        (path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + body)

    return write


def text(make):
    return lambda path: path.write_text(make())


FILES = {
    "config-aliases.yaml": (text(lambda: aliases("[", "]")), limits.YAML_VALUES),
    "config-merges.yaml": (text(lambda: aliases("{<<: [", "]}")), limits.YAML_VALUES),
    "config-deep.yaml": (text(lambda: "[" * 100_000), limits.NESTING),
    "config-chain.yaml": (
        text(lambda: "- &a0 []\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(2000))),
        limits.NESTING,
    ),
    "config-long.yaml": (sparse(10**7), limits.YAML_BYTES),
    "boxes-aliases.yaml": (text(lambda: aliases("{<<: [", "]}")), limits.YAML_VALUES),
    "plan-deep.json": (text(lambda: "[" * 100_000), limits.NESTING),
    "plan-long.json": (sparse(10**9), limits.DOCUMENT_BYTES),
    "classes-deep.json": (text(lambda: "[" * 100_000), limits.NESTING),
    "text-deep.jsonl": (text(lambda: '{"a":' * 100_000), limits.NESTING),
    "text-keys.jsonl": (text(lambda: "".join(f'{{"k{n}": "a"}}\n' for n in range(20_000))), limits.CELLS),
    "text-long.csv": (sparse(2 * 10**9), limits.TEXT_FILE_BYTES),
    "text-line.txt": (text(lambda: "ab c" * 16_000_001), limits.LINE_CHARACTERS),
    "text-text.txt": (text(lambda: "ab c" * 2_500_001), limits.TEXT_CHARACTERS),
    "text-cell.csv": (text(lambda: 'text,label\n"' + "ab c" * 2_500_001 + '",1\n'), limits.TEXT_CHARACTERS),
    "text-wide.csv": (text(lambda: "a," * 5_000_000), limits.COLUMNS),
    "text-lines.txt": (text(lambda: "\n" * 20_000_001), limits.ROWS),
    "array-header.npz": (packed(x=b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), limits.ARRAY_HEADER_BYTES),
    "array-row.npz": (packed(x=array_header((2, 10**10))), limits.ROW_BYTES),
    "array-rows.npy": (sparse(128, array_header((10**15, 0))), limits.ROWS),
    "array-bomb.npz": (packed(x=array_header((10**5, 10**6))), limits.UNPACKED_BYTES),
    "image-large": (png(13_000, 13_000), limits.IMAGE_PIXELS),
    "image-huge": (png(10**6, 10**6), limits.IMAGE_PIXELS),
    "image-thin": (png(1, 10**6), limits.IMAGE_ASPECT),
}


def test_oversized_files_are_refused_in_little_memory(tmp_path, request):
    for name, (write, _) in FILES.items():
        write(tmp_path / name)
    command = [sys.executable, "-W", "ignore", "-c", CHILD, tmp_path]
    child = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=False)
    for path in filter(lambda path: path.is_file(), tmp_path.iterdir()):
        path.unlink()
    assert child.returncode == 0, child.stderr
    found = json.loads(child.stdout)
    wanted = {name: f"limit of {limit.most:,} {limit.unit.partition(' ')[0]}" for name, (_, limit) in FILES.items()}
    assert {name: found.get(name) for name in FILES if wanted[name] not in found.get(name, "")} == {}


def test_an_archive_that_numpy_did_not_pack_is_refused(tmp_path):
    packed(zipfile.ZIP_BZIP2, x=array_header((1, 3)) + bytes(12))(tmp_path / "x.npz")
    with pytest.raises(InputError, match="another method than deflate"):
        opened(tmp_path / "x.npz", VECTORS, tmp_path)


def test_labels_are_limited_before_they_are_loaded(tmp_path):
    rows = {"x": np.zeros((3, 3)), "label": np.broadcast_to(np.int8(0), (3, 10**9))}
    with pytest.raises(InputError, match="label values"):
        opened(rows, signature(x=("batch", 3)), tmp_path)


def test_real_use_is_within_the_limits(tmp_path):
    book = "a long book " * 100_000
    (tmp_path / "a.csv").write_text(f'text,label\n"{book}",1\nshort one,0\n')
    assert descriptions(opened(tmp_path / "a.csv", TOKENS, tmp_path, preprocessor=TEXT)) == [book.strip(), "short one"]
    (tmp_path / "a.yaml").write_text("base: &base {a: [1, 2]}\n" + "".join(f"n{n}: *base\n" for n in range(2000)))
    assert read_yaml(tmp_path / "a.yaml")[0]["n1999"] == {"a": [1, 2]}
    brackets = ['[{"\\' * 200] * 3
    assert parse_json(json.dumps(brackets), "") == brackets


def test_the_page_states_every_limit(request):
    page = (request.config.rootpath / "docs/limits.md").read_text(encoding="utf-8")
    stated = [limit for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert [limit for limit in stated if f"| {limit.most:,} " not in page] == []
