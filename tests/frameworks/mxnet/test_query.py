import pytest
import yaml

from featherweight import InputError
from featherweight.adaptor.mxnet import MxNetAdaptor, MXNetQuery
from tests.frameworks.mxnet import networks
from tests.frameworks.mxnet.networks import images, integer_layers, triple

OWN = """
- version: {name: '1.6.0'}
  precisions: {names: fp32}
  ops:
  capabilities: {}
- version:
    name: default
  precisions:
    names: int8, bf16, fp32
    valid_mixed_precisions: []
  ops:
    int8: [fully_connected]
  capabilities:
    int8:
      default:
        activation: {dtype: [int8], algorithm: [kl]}
  patterns: {fp32: [], int8: []}
"""


def written(folder, text):
    (folder / "own.yaml").write_text(text)
    return folder / "own.yaml"


def test_the_shipped_capabilities():
    query = MXNetQuery()
    assert (query.get_version(), query.get_precisions()) == ("1.9.1", ["int8"])
    assert query.get_op_types()["int8"] == query.get_op_types()["1.9.1"]["int8"] == ["Convolution", "FullyConnected"]
    assert "Convolution + BatchNorm + elemwise_add + Activation" in query.get_fuse_patterns()["int8"]
    assert query.get_quantization_capability()["int8"]["default"]["weight"]["granularity"] == ["per_channel"]
    assert query.get_mixed_precision_combination() == ["int8", "fp32"]


def test_the_version_outranks_the_default_and_the_hardware_limits_the_mix(tmp_path):
    query = MXNetQuery(written(tmp_path, OWN))
    assert (query.get_precisions(), query.get_mixed_precision_combination()) == (["int8", "bf16"], ["int8", "fp32"])
    assert (
        MXNetQuery(
            written(tmp_path, yaml.safe_dump(yaml.safe_load(OWN.replace("1.6.0", "1.9.1"))[::-1]))
        ).get_precisions()
        == []
    )


def test_a_users_file_decides_what_is_quantized(tmp_path):
    adaptor, model = MxNetAdaptor({"capability_file": written(tmp_path, OWN)}), triple(networks.branches)
    offered = adaptor.query_fw_capability(model)["optypewise"]
    assert len(offered["_sg_mkldnn_conv"]) == 1
    assert offered["_sg_mkldnn_fully_connected"][0]["activation"]["algorithm"] == ["kl"]
    assert integer_layers(adaptor.quantize({}, model, [(images(0), 0)]).model) == ["head"]
    with pytest.raises(InputError, match="stem in int8, but the capability file"):
        adaptor.quantize({"op": {"stem": {"activation": {"dtype": "int8"}}}}, model, [(images(0), 0)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expected a list of entries"),
        (OWN.replace("name: default", "name: 2.0.0"), "1.6.0, 2.0.0, and none for 1.9.1"),
        (OWN.replace("  patterns", "  pattern"), "line 17.*Did you mean patterns"),
        (OWN.replace("  ops:\n  cap", "  cap"), "line 2.*lacks ops"),
        (OWN.replace("[fully_connected]", "{a: b}"), "line 12.*list of names"),
        (OWN.replace("[kl]}", "[kl}"), "line 16"),
    ],
)
def test_a_bad_file_names_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        MXNetQuery(written(tmp_path, text))
