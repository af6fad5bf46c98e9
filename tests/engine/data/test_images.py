from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from featherweight.engine.core.errors import InputError
from featherweight.engine.data.readers import open_dataset
from tests.engine.data.inputs import PIXELS, descriptions, everything, signature

NAMED = replace(PIXELS, class_names=["tench, Tinca tinca", "great white shark", "crane", "crane"])


def folder(root, *names, classes=4, preprocessor=PIXELS):
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), (shade, 0, 0)).save(root / name)
    return open_dataset(root, signature(classes, pixel_values=("batch", 3)), scratch=root, preprocessor=preprocessor)


def test_a_number_is_the_class_index(tmp_path):
    data = folder(tmp_path, "0007/a.png", "10/b.PNG", "2/deep/c.png", classes=1000)
    assert data.labels.tolist() == [7, 10, 2]
    assert descriptions(data) == ["0007/a.png", "10/b.PNG", "2/deep/c.png"]
    assert everything(data)["pixel_values"][:, 0].tolist() == [0, 1, 2]


def test_names_go_through_the_models_classes(tmp_path):
    assert folder(tmp_path, "Great_White-shark/a.png", "tench/b.png", preprocessor=NAMED).labels.tolist() == [1, 0]


def test_sorted_order_counts_empty_folders(tmp_path):
    (tmp_path / "bee").mkdir()
    assert folder(tmp_path, "cat/a.png", "ant/b.png", classes=3).labels.tolist() == [0, 2]


def test_flat_folder_without_clutter_is_unlabelled(tmp_path):
    (tmp_path / "Thumbs.db").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    data = folder(tmp_path, "a.png", "._a.png", ".cache/b.png", "__MACOSX/c.png")
    assert descriptions(data) == ["a.png"]
    assert data.labels is None


def test_colour_modes_and_rotation_show_the_same_picture(tmp_path):
    grey = np.array([[100, 200], [200, 200]], np.uint8)
    for mode, suffix in {"L": "png", "LA": "png", "P": "gif", "RGBA": "png", "CMYK": "tif"}.items():
        Image.fromarray(grey).convert(mode).save(tmp_path / f"{mode}.{suffix}")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(grey)).save(tmp_path / "rotated.png", exif=exif)
    assert everything(folder(tmp_path))["pixel_values"].tolist() == [[100] * 3] * 7


@pytest.mark.parametrize(
    ("names", "preprocessor", "message"),
    [
        ((), PIXELS, "holds no images"),
        (("0/a.png",), None, r"Found images .* float32\[batch, 3\].*\.npz"),
        (("cat/a.png", "dog/a.png"), PIXELS, "found 2, and the model has 4"),
        (("cat/a.png",), NAMED, "Found 'cat' among the sub-folders"),
        (("crane/a.png",), NAMED, "names classes 2, 3"),
        (("0/a.png", "b.png"), PIXELS, "files outside them"),
    ],
)
def test_refusals(tmp_path, names, preprocessor, message):
    with pytest.raises(InputError, match=message):
        folder(tmp_path, *names, preprocessor=preprocessor)


def test_a_broken_image_is_named(tmp_path):
    (tmp_path / "z.jpg").write_text("<html>")
    with pytest.raises(InputError, match=r"Cannot read the image .*z\.jpg"):
        everything(folder(tmp_path, "a.png"))
