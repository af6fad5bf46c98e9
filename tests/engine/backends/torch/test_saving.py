import json

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from featherweight import InputError, Model
from featherweight.utils.pytorch import load
from tests.modules import AWKWARD, Mlp, Residual, answers, batch, build, finished


def same(first, second, inputs):
    torch.testing.assert_close(answers(first, inputs), answers(second, inputs), rtol=0, atol=0)


@pytest.fixture
def saved(tmp_path):
    finished(Mlp).save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("kind", AWKWARD)
def test_a_saved_model_loads_onto_an_untrained_one(kind, tmp_path):
    manager, fresh = finished(kind), kind()
    before = {name: x.clone() for name, x in fresh.state_dict().items()}
    manager.save(tmp_path / "new" / "folder")
    loaded = load(tmp_path / "new" / "folder", fresh)
    same(manager.model, loaded, batch(kind, 9))
    assert type(loaded) is kind
    torch.testing.assert_close(dict(fresh.state_dict()), before, rtol=0, atol=0)


def test_files_and_state_dicts_load_too(saved):
    model, inputs = finished(Mlp).model, batch(Mlp)
    for source in (saved / "best_model.json", str(saved / "best_model.safetensors"), model.state_dict()):
        same(model, load(source, Mlp()), inputs)
    other = finished(Mlp, op_type_dict={"Linear": {"weight": {"bits": 4}}}).model
    other.load_state_dict(model.state_dict())
    same(model, other, inputs)


def test_four_bit_weights_take_half_a_byte(tmp_path):
    finished(Mlp, op_type_dict={"Linear": {"weight": {"dtype": "int4"}}}).save(tmp_path)
    assert load_file(tmp_path / "best_model.safetensors")["2.weight_integers"].nbytes == 64 * 64 / 2


def test_a_float_model_saves_and_loads(tmp_path):
    Model(build(Residual)).save(tmp_path)
    same(build(Residual), load(tmp_path, Residual()), batch(Residual))


def test_a_plan_with_other_line_ends_loads(saved):
    plan = saved / "best_model.json"
    plan.write_bytes(b"\xef\xbb\xbf" + plan.read_bytes().replace(b"\n", b"\r\n"))
    same(finished(Mlp).model, load(saved, Mlp()), batch(Mlp))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.__setitem__(2, nn.Linear(64, 65)), r"2\.weight has the shape \(64, 64\)"),
        (lambda model: model.__setitem__(2, nn.Linear(64, 64, bias=False)), r"Only the saved model has 2\.bias"),
        (lambda model: model.__delitem__(4), r"4\.weight"),
        (lambda model: model.append(nn.LayerNorm(8)), r"Only this model has 5\.bias"),
    ],
)
def test_another_model_is_refused_by_name(saved, change, message):
    change(model := Mlp())
    with pytest.raises(InputError, match=message):
        load(saved, model)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("best_model.safetensors", lambda data: data[:-9], "cut short"),
        ("best_model.json", lambda data: data[:-9], "Cannot read the plan"),
        ("best_model.json", lambda data: data.replace(b'"static"', b'"dynamic"'), "was edited"),
        ("best_model.json", lambda data: json.dumps(json.loads(data) | {"version": 99}).encode(), "Upgrade"),
    ],
)
def test_a_damaged_folder_is_refused(saved, name, damage, message):
    (saved / name).write_bytes(damage((saved / name).read_bytes()))
    with pytest.raises(InputError, match=message):
        load(saved, Mlp())


def test_a_pickle_is_not_opened(tmp_path):
    torch.save(Mlp().state_dict(), tmp_path / "best_model.pt")
    with pytest.raises(InputError, match="is a pickle"):
        load(tmp_path, Mlp())


def test_a_float_checkpoint_of_the_same_name_is_never_overwritten(tmp_path):
    save_file(Mlp().state_dict(), checkpoint := tmp_path / "best_model.safetensors")
    before = checkpoint.read_bytes()
    with pytest.raises(InputError, match="another folder"):
        finished(Mlp).save(tmp_path)
    assert checkpoint.read_bytes() == before


def test_both_files_are_as_readable_as_any_new_file(saved):
    (saved / "plain").touch()
    assert len({file.stat().st_mode for file in saved.iterdir()}) == 1
