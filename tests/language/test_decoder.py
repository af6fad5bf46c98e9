from dataclasses import replace

import numpy as np
import pytest
import torch

from featherweight.engine.backends.huggingface.language.decoder import TorchDecoder
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.language.survey import Methods
from featherweight.engine.pipeline.language.options import TYPES
from featherweight.engine.tuning.language.quantizer import Quantizer
from tests.language import models

UINT4 = replace(TYPES["uint4"], granularity="group", group_size=32)


def measured(kind, folder, *, gptq=False, awq=False, calibrated=True):
    """The divergence on new text with every layer in 4 bits, and the prediction of it."""
    decoder, ids = TorchDecoder(models.trained(kind)), models.windows(16, seed=5)
    original, names = models.logits(decoder.model, ids), list(decoder.layers)
    methods, windows = Methods(names * gptq, names * awq), models.windows(24) if calibrated else None
    quantizer = Quantizer(decoder, windows, {name: [UINT4] for name in names}, methods, TensorStore(folder), Progress())
    assert len(names) >= sum(weight.ndim == 2 for weight in decoder.model.parameters()) - (kind == "opt")  # project_in
    assert torch.allclose(models.logits(decoder.model, ids), original, atol=1e-3)  # AWQ changes no output
    [rung] = quantizer.ladder()
    for name, read in quantizer.quantize(rung).weights.items():
        decoder.anatomy.matrices[name].copy_(torch.from_numpy(read().dequantize()))
    return models.divergence(original, models.logits(decoder.model, ids)), rung.harm


@pytest.mark.parametrize("kind", models.CONFIGS)
def test_any_architecture_gains_by_awq_and_gptq_about_as_predicted(kind, tmp_path):
    plain, _ = measured(kind, tmp_path, calibrated=False)
    found, predicted = measured(kind, tmp_path, gptq=True, awq=True)
    assert found < 0.6 * plain
    # The prediction is by layer, so it cannot see how much of a layer's error the later ones make up for.
    assert found / 3 < predicted < min(10 * found, 0.6 * plain)


def test_the_stages_follow_the_data_flow():
    decoder = TorchDecoder(models.untrained("llama"))
    front, block, _, last = decoder.stages
    groups = [[name.rpartition(".")[2] for name in group] for group in block.groups]
    assert groups == [["q_proj", "k_proj", "v_proj"], ["o_proj"], ["gate_proj", "up_proj"], ["down_proj"]]
    assert block.closing == "model.layers.0.mlp.down_proj"
    # Heads share their values, so no scale of a value's channel can pass to the output projection.
    assert [decoder.can_rescale(group) for group in block.groups] == [True, False, True, True]
    assert front.tables == last.groups[0] == ("model.embed_tokens",)
    assert decoder.layers["model.embed_tokens"].source_names == ("model.embed_tokens", "lm_head")


def test_a_norm_after_the_last_product_keeps_it_from_mending_the_block():
    assert TorchDecoder(models.untrained("gemma")).stages[1].closing is None


def test_looking_for_folds_leaves_every_bit_as_it_was():
    decoder = TorchDecoder(models.trained("gpt2"))
    assert any(map(decoder.can_rescale, decoder.stages[1].groups))
    for found, wanted in zip(decoder.model.parameters(), models.trained("gpt2").parameters(), strict=True):
        assert torch.equal(found, wanted)


def test_logits_follow_from_the_last_states():
    decoder, [window] = TorchDecoder(models.untrained("opt")), models.windows(1)
    found = decoder.logits(window, decoder.last_states(window))
    np.testing.assert_allclose(found, models.logits(decoder.model, window[None])[0], atol=1e-5)


def test_a_model_that_skips_past_its_blocks_is_refused():
    model = models.untrained("llama")
    model.model.layers[0].register_forward_hook(lambda block, args, output: setattr(block, "kept", output))
    model.model.layers[1].register_forward_hook(lambda block, args, output: output + model.model.layers[0].kept)
    with pytest.raises(InputError, match="not a plain chain"):
        TorchDecoder(model)
