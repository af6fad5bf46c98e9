"""Quantization-aware training of a small CNN on Fashion-MNIST, from a float checkpoint to an ONNX file.

python -m examples.fashion_mnist
python -m examples.fashion_mnist --rows 2000 --float-epochs 2 --out featherweight-out/trial
"""

import argparse
from collections.abc import Sequence

import featherweight
from examples.fashion_mnist.deployment import export_config, print_files
from examples.fashion_mnist.fine_tuning import RATE, fine_tune
from examples.fashion_mnist.float_training import accuracy, load_or_train
from examples.fashion_mnist.network import FashionNet
from examples.fashion_mnist.options import example_parser, load_data
from featherweight.config import QuantizationAwareTrainingConfig
from featherweight.training import prepare_compression
from featherweight.utils.pytorch import load


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = example_parser(__doc__)
    parser.add_argument("--rate", type=float, default=RATE, help="learning rate at its start")
    parser.add_argument("--bits", type=int, choices=(4, 8), default=8, help="bits of each weight")
    parser.add_argument("--range-method", choices=("moving_average", "learned"), default="moving_average")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    data, out = load_data(options), options.out
    out.mkdir(parents=True, exist_ok=True)
    float_file, quantized_file = out / "float.onnx", out / "quantized.onnx"

    # Training converts the module in place, so the float file is written first.
    network = load_or_train(options.checkpoint or out / "float.safetensors", data, options.float_epochs)
    featherweight.Model(network).export(float_file, export_config(data.train, "fp32"))
    print(f"Float module: {accuracy(network, data.test):.2f}%", flush=True)

    config = QuantizationAwareTrainingConfig(
        op_type_dict={".*": {"weight": {"bits": 4}}} if options.bits == 4 else None,
        range_method=options.range_method,
    )
    manager = prepare_compression(network, config)
    fine_tune(manager.model, manager.callbacks, data.train, options.epochs, options.rate)
    print(f"Converted module: {accuracy(manager.model, data.test):.2f}%")

    manager.save(out / "saved")
    reloaded = load(out / "saved", FashionNet())
    print(f"Reloaded module: {accuracy(reloaded, data.test):.2f}%")

    manager.export(quantized_file, export_config(data.train))
    print_files([float_file, quantized_file], data.test)


if __name__ == "__main__":
    main()
