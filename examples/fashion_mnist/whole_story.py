"""Train, prune, distil, shrink, quantize, export and measure a small CNN on Fashion-MNIST.

python -m examples.fashion_mnist.whole_story
python -m examples.fashion_mnist.whole_story --rows 2000 --float-epochs 2 --out featherweight-out/trial
"""

import argparse
from collections.abc import Sequence

import featherweight
from examples.fashion_mnist import slimming
from examples.fashion_mnist.deployment import export_config, print_files
from examples.fashion_mnist.float_training import accuracy, load_or_train
from examples.fashion_mnist.network import FashionNet
from examples.fashion_mnist.options import example_parser, load_data
from featherweight.utils.pytorch import load


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = example_parser(__doc__)
    parser.set_defaults(epochs=slimming.EPOCHS)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    data, out = load_data(options), options.out
    network = load_or_train(options.checkpoint or out / "float.safetensors", data, options.float_epochs)
    print(f"Float module: {accuracy(network, data.test):.2f}%", flush=True)

    small = slimming.pruned(network, data.train)
    print(f"{small.shrink_report}\nPruned module: {accuracy(small, data.test):.2f}%", flush=True)

    slimming.recovered(small, network, data.train, options.epochs)
    featherweight.Model(small).save(out / "slim")
    reloaded = load(out / "slim", FashionNet())  # the full-size class takes the smaller weights
    print(f"Converted and reloaded module: {accuracy(reloaded, data.test):.2f}%")

    featherweight.Model(network).export(out / "float.onnx", export_config(data.train, "fp32"))
    featherweight.Model(reloaded).export(out / "slim.onnx", export_config(data.train))
    print_files([out / "float.onnx", out / "slim.onnx"], data.test)


if __name__ == "__main__":
    main()
