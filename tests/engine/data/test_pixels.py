"""Pictures, from files or arrays, for a model without an image processor."""

import numpy as np
import pytest
from PIL import Image

from featherweight.engine.core.errors import InputError
from tests.engine.data.inputs import PIXELS, descriptions, everything, opened, signature

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = np.asarray(Image.fromarray(PICTURE).convert("L"))
FIRST = PICTURE.transpose(2, 0, 1)
RAW = {"std": "1/255"}
NCHW = signature(x=("batch", 3, 6, 8))


@pytest.fixture
def folder(tmp_path):
    def write_and_open(model=NCHW, names=("a.png",), picture=PICTURE, **options):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(tmp_path / name)
        return opened(tmp_path, model, tmp_path, **options)

    return write_and_open


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "expected"),
    [
        ((3, 6, 8), "float32", {"mean": 0}, FIRST / 255),
        (
            (6, 8, 3),
            "float32",
            {"mean": "0.1,0.2,0.3", "std": [0.5, 0.25, 1]},
            (PICTURE / 255 - [0.1, 0.2, 0.3]) / [0.5, 0.25, 1],
        ),
        ((3, 6, 8), "float16", {"mean": 127.5, "std": 127.5}, FIRST / 127.5 - 1),
        ((6, 8, 3), "float32", {"mean": "104,117,123", "color": "bgr"}, PICTURE[..., ::-1] - np.array([104, 117, 123])),
        ((6, 8, 3), "uint8", {}, PICTURE),
        ((1, 6, 8), "float32", RAW, GREY[None]),
        ((6, 8, 1), "uint8", {}, GREY[..., None]),
        ((6, 8), "float32", RAW, GREY),
        ((48,), "float32", RAW | {"image_size": "6x8"}, GREY.ravel()),
        (("num_channels", "height", "width"), "float32", RAW, FIRST),
        (("a", "b", "d"), "float32", RAW | {"layout": "nhwc", "color": "gray"}, GREY[..., None]),
        ((3, "h", "w"), "uint8", {"image_size": 6}, FIRST[:, :, 1:7]),
        ((3, 8, 8), "uint8", {"resize": "pad"}, np.pad(FIRST, [(0, 0), (1, 1), (0, 0)])),
    ],
)
def test_the_model_gets_what_it_declares(folder, shape, dtype, options, expected):
    (row,) = everything(folder(signature(dtype=dtype, x=("batch", *shape)), **options))["x"]
    assert (row.dtype, row.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(row, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "shape", "scaled", "box"),
    [
        ({"resize": 32}, (28, 28), (45, 32), (8, 2, 36, 30)),
        ({}, (28, 28), (39, 28), (6, 0, 34, 28)),
        ({"resize": "stretch"}, (28, 20), (20, 28), None),
        ({}, (25, "width"), (36, 25), None),
    ],
)
def test_resizing_equals_scaling_and_then_cropping(folder, options, shape, scaled, box):
    picture = np.random.default_rng(1).integers(0, 256, (50, 71, 3), np.uint8)
    expected = np.asarray(Image.fromarray(picture).resize(scaled, Image.Resampling.BILINEAR).crop(box))
    (row,) = everything(folder(signature(dtype="uint8", x=("batch", *shape, 3)), picture=picture, **options))["x"]
    np.testing.assert_allclose(row.astype(int), expected, atol=1)


def test_every_form_of_a_picture_gives_the_same_row(folder, tmp_path):
    smooth = np.add.outer(np.arange(6) * 30, np.arange(8) * 8).astype(np.uint8)
    image = Image.fromarray(smooth)
    for name, mode in {"a.PNG": "L", "b.png": "RGBA", "c.JPEG": "CMYK", "d.gif": "P", "e.bmp": "RGB"}.items():
        image.convert(mode).save(tmp_path / name, quality=100)
    image.save(tmp_path / "png inside.jpg", "PNG")
    image.convert("P").save(tmp_path / "transparent.png", transparency=bytes(256))
    (tmp_path / "deep.pgm").write_bytes(b"P5 8 6 65535\n" + (smooth.astype(np.uint16) * 257).astype(">u2").tobytes())
    turns = {2: smooth[:, ::-1], 3: smooth[::-1, ::-1], 5: smooth.T, 6: np.rot90(smooth), 8: np.rot90(smooth, -1)}
    for orientation, stored in turns.items():
        (exif := Image.Exif())[0x0112] = orientation
        for suffix in ("jpg", "tif", "webp"):
            Image.fromarray(stored).save(tmp_path / f"{orientation}.{suffix}", exif=exif, quality=100, lossless=True)
    data = folder(names=(), **RAW)
    errors = np.abs(everything(data)["x"] - smooth).max(axis=(1, 2, 3))
    assert len(data) == 23
    assert [name for name, error in zip(descriptions(data), errors, strict=True) if error > 2] == []


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["2/a.png", "0/b.png"], {}, [0, 2]),
        (["ant/a.png", "bee/b.png", "cat/c.png"], {}, [0, 1, 2]),
        (["Cat/a.png", "ant/b.png"], {"classes": "bee,cat,ant"}, [1, 2]),
        (["1/a.png", "10/b.png", "2/c.png"], {"classes": "sorted"}, [0, 1, 2]),
        (["may/a.png", "b.png"], {"classes": "none"}, None),
    ],
)
def test_class_folders(folder, names, options, expected):
    labels = folder(signature(3, x=("batch", 3, 6, 8)), names, **RAW, **options).labels
    assert (labels if labels is None else labels.tolist()) == expected


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (NCHW, {}, "does not say how to scale.*--mean"),
        (NCHW, {"mean": 0.5, "std": 58}, "both for pixels from 0 to 1"),
        (NCHW, {"mean": "0.5,0.5"}, "one number or three"),
        (NCHW, {"std": 0}, "above 0"),
        (NCHW, RAW | {"image_size": "8x6"}, "height first"),
        (NCHW, RAW | {"resize": 7}, "too little to crop"),
        (NCHW, RAW | {"color": "grey"}, "does not fit --color grey"),
        (NCHW, RAW | {"names": ["train/a.png", "val/b.png"]}, "parts of a data set"),
        (NCHW, RAW | {"names": ["10/a.png", "c2/b.png"]}, "several ways.*--classes"),
        (NCHW, RAW | {"names": ["cat/a.png"]}, "found 1, and the model has 2.*--classes"),
        (NCHW, RAW | {"names": ["a.tif"], "picture": GREY.astype(np.float32)}, r"a\.tif.*range is unknown"),
        (NCHW, RAW | {"preprocessor": PIXELS}, "its own image processor"),
        (signature(x=("n", "a", "b", "d")), RAW, "--layout"),
        (signature(x=("n", 3, "h", "w")), RAW | {"resize": "pad"}, "needs --image-size"),
        (signature(x=("n", 1, 6, 8)), {"mean": "0.1,0.2,0.3"}, "one number each"),
        (signature(dtype="uint8", x=("n", 3, 6, 8)), RAW, "Leave out --mean"),
    ],
)
def test_refusals(folder, model, options, message):
    with pytest.raises(InputError, match=message):
        folder(model, **options)


def test_a_truncated_file_is_named_and_a_skipped_one_is_told(folder, tmp_path):
    (tmp_path / "scan.dcm").touch()
    data = folder(names=["a.png", "b.jpg"], notes=(notes := []), **RAW)
    assert "'scan.dcm'" in notes[0]
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"b\.jpg"):
        everything(data)


@pytest.mark.parametrize("declared", [(3, 6, 8), (3, "h", "w"), ("channels", "h", "w"), (6, 8, 3)])
@pytest.mark.parametrize(
    ("array", "options"),
    [
        (FIRST / 255, {}),
        (PICTURE / 255, {}),
        (np.asfortranarray(PICTURE / 255), {}),
        (PICTURE, {"mean": 0}),
        (FIRST, {"mean": 0}),
    ],
)
def test_arrays_in_either_layout(tmp_path, declared, array, options):
    np.savez(tmp_path / "rows.npz", x=np.stack([array] * 2))
    model, expected = signature(x=("batch", *declared)), PICTURE if declared[2] == 3 else FIRST
    for data in (tmp_path / "rows.npz", *([] if options else [[array] * 2])):
        np.testing.assert_allclose(
            everything(opened(data, model, tmp_path, **options))["x"], [expected / 255] * 2, atol=1e-6
        )


def test_grey_arrays_get_their_channel_axis(tmp_path):
    rows = everything(opened(GREY[None] / 255, signature(x=("batch", 1, 6, 8)), tmp_path))["x"]
    np.testing.assert_allclose(rows, GREY[None, None] / 255, atol=1e-6)


def test_rows_of_varying_size_from_files(tmp_path):
    model, rows = signature(x=("batch", "samples")), [np.arange(size, dtype=float) for size in (3, 5, 4)]
    np.savez(tmp_path / "list.npz", *rows)
    for name in ("flat", "classes/0", "classes/1"):
        (tmp_path / name).mkdir(parents=True)
    for index, row in enumerate(rows):
        np.save(tmp_path / f"flat/{index}.npy", row[None] if index else row)
        np.savez(tmp_path / f"classes/{min(index, 1)}/{index}.npz", x=row)
    for name, labels in (("list.npz", None), ("flat", None), ("classes", [0, 1, 1])):
        data = opened(tmp_path / name, model, tmp_path / "scratch")
        assert [batch.inputs["x"][0].tolist() for batch in data.batches(1)] == [row.tolist() for row in rows]
        assert (data.labels if data.labels is None else data.labels.tolist()) == labels
    assert descriptions(data) == ["0/0.npz", "1/1.npz", "1/2.npz"]
