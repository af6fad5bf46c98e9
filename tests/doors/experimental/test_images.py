import random

import numpy as np
import pytest
import torch
from PIL import Image

from featherweight import InputError
from featherweight.data import Datasets
from featherweight.data.transforms import Compose
from featherweight.experimental import Component
from tests.doors.experimental.kit import written

IMAGE = np.random.default_rng(0).integers(0, 256, (12, 20, 3), np.uint8)


def transformed(framework="pytorch", **steps):
    return Compose(framework, steps)((IMAGE, 0))[0]


@pytest.fixture
def folder(tmp_path):
    for name, colour in [("red/a.png", "red"), ("red/b.PNG", "red"), ("blue/c.png", "blue"), (".hidden/d.png", "red")]:
        (path := tmp_path / "images" / name).parent.mkdir(exist_ok=True, parents=True)
        Image.new("RGB", (20, 12), colour).save(path)
    return tmp_path / "images"


def test_a_file_alone_trains_on_a_folder_of_images(tmp_path, folder):
    text = f"""
    train:
      epoch: 5
      optimizer: {{SGD: {{learning_rate: 0.1}}}}
      dataloader: &images
        batch_size: 2
        dataset: {{ImageFolder: {{root: {folder}}}}}
        transform:
          RandomResizedCrop: {{size: 4}}
          RandomHorizontalFlip:
          ToTensor:
          Normalize: {{mean: [0.5, 0.5, 0.5], std: [0.25, 0.25, 0.25]}}
    evaluation: {{accuracy: {{dataloader: *images}}}}
    """
    component = Component(written(tmp_path, text))
    component.model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
    component()
    inputs, labels = next(iter(component.train_dataloader))
    assert (inputs.shape, labels.tolist(), inputs[0, :, 0, 0].tolist()) == ((2, 3, 4, 4), [0, 1], [-2, -2, 2])
    assert component.last_score == 1


def test_a_list_labels_the_images_and_a_bad_line_is_named(folder):
    (folder / "val_map.txt").write_bytes(b"\xef\xbb\xbfblue/c.png 7\r\n\r\nred/a.png\t3\r\n")
    dataset = Datasets("onnxruntime")["ImagenetRaw"](folder)
    assert [(image[0, 0].tolist(), label) for image, label in dataset] == [([0, 0, 255], 7), ([255, 0, 0], 3)]
    (folder / "val_map.txt").write_text("red/a.png 1\nred/x.png 2")
    with pytest.raises(InputError, match="line 2"):
        Datasets("onnxruntime")["ImagenetRaw"](folder)
    with pytest.raises(InputError, match="no sub-folder with images"):
        Datasets("pytorch")["ImageFolder"](folder / "red")


def test_one_size_is_the_shorter_side_in_pytorch_and_both_elsewhere():
    expected = np.asarray(Image.fromarray(IMAGE).resize((10, 6), Image.Resampling.BILINEAR))
    np.testing.assert_array_equal(transformed(Resize={"size": 6}), expected)
    assert transformed("onnxruntime", Resize={"size": 6}).shape == (6, 6, 3)
    rescaled = transformed("onnxruntime", Rescale=None, Resize={"size": [6, 10]})
    np.testing.assert_allclose(rescaled, expected / 255, atol=1 / 255)


def test_the_steps_of_an_onnx_config():
    steps = {"CenterCrop": {"size": 4}, "Normalize": {"mean": [1, 2, 3], "std": [2]}, "Transpose": {"perm": [2, 0, 1]}}
    found = transformed("onnxruntime", ToArray=None, **steps, Cast={"dtype": "float16"})
    np.testing.assert_array_equal(found, ((IMAGE[4:8, 8:12] - [1, 2, 3]) / 2).transpose(2, 0, 1))
    assert found.dtype == np.float16


def test_random_steps_draw_every_outcome():
    random.seed(0)
    for steps, outcomes in [
        ({"RandomHorizontalFlip": None}, [IMAGE, IMAGE[:, ::-1]]),
        ({"RandomVerticalFlip": None}, [IMAGE, IMAGE[::-1]]),
        ({"RandomCrop": {"size": [12, 19]}}, [IMAGE[:, :19], IMAGE[:, 1:]]),
    ]:
        assert {transformed(**steps).tobytes() for _ in range(20)} == {x.tobytes() for x in outcomes}


def test_steps_that_do_not_fit_the_image_say_so():
    with pytest.raises(InputError, match="before ToTensor"):
        transformed(ToTensor=None, Resize={"size": 4})
    with pytest.raises(InputError, match="Put a Resize before it"):
        transformed(CenterCrop={"size": 16})
