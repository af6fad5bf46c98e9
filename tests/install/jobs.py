"""What each install is for. `python jobs.py NAME` does one job in the working directory, with no other file of ours."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import featherweight
from featherweight import PostTrainingQuantConfig, QuantizationAwareTrainingConfig, quantization
from featherweight.config import TuningCriterion
from featherweight.data import DataLoader

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.standard_normal((64, 64), np.float32)
IMAGES = RANDOM.standard_normal((16, 3, 8, 8), np.float32)
FOR_SIZE = {"goal": "size", "min_score": 10, "out": "out"}


def model():
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]> g (float[n, 64] x) => (float[n, 64] y) {
            a = MatMul(x, v)
            b = Relu(a)
            y = MatMul(b, w)
        }""")
    for name in "vw":
        proto.graph.initializer.append(onnx.numpy_helper.from_array(RANDOM.standard_normal((64, 64), np.float32), name))
    onnx.save(proto, "model.onnx")
    np.savez("rows.npz", x=ROWS)
    return "model.onnx"


def assert_compressed(result):
    assert result.report.compressed and result.report.result.integer_kernels, result.report.notes


def tuned(strategy="basic"):
    conf = PostTrainingQuantConfig(quant_level=1, tuning_criterion=TuningCriterion(strategy=strategy))
    scores = iter([1.0, 0.0])  # the first trial fails, so that the strategy has to choose
    loader = DataLoader("onnxruntime", [(row, 0) for row in ROWS], batch_size=8)
    assert quantization.fit(model(), conf, loader, eval_func=lambda _: next(scores, 1.0)) is not None


def base():
    def command(line):
        program = Path(sys.executable).with_name("featherweight")
        return subprocess.run([program, *line.split()], stdout=subprocess.PIPE, check=True, encoding="utf-8").stdout

    assert featherweight.__version__ in command("--version")
    assert "--max-drop" in command("compress --help")
    assert "MatMul" in command(f"inspect {model()}")
    command("compress model.onnx --data rows.npz --goal size --min-score 10 --methods all --out out")
    assert json.loads(Path("out/report.json").read_text("utf-8"))["result"]["integer_kernels"]
    assert "<style" in Path("out/report.html").read_text("utf-8")
    command("compare model.onnx out/model.onnx --data rows.npz --min-score 10")
    tuned()


def torch():
    from featherweight.utils.pytorch import load  # first, since it names the extra

    # isort: split
    from torch import from_numpy, nn

    from featherweight.config import Torch2ONNXConfig
    from featherweight.training import prepare_compression

    def network():
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8))

    assert_compressed(featherweight.compress(network(), ROWS, **FOR_SIZE))
    manager = prepare_compression(module := network(), QuantizationAwareTrainingConfig())
    manager.callbacks.on_train_begin()
    module(from_numpy(ROWS))
    manager.callbacks.on_train_end()
    manager.save("int8")
    manager.export("int8.onnx", Torch2ONNXConfig(example_inputs=from_numpy(ROWS)))
    assert load("int8", network())(from_numpy(ROWS)).equal(module(from_numpy(ROWS)))
    assert len(featherweight.Model(network()).report_sparsity()[0]) == 3


def hf():
    from featherweight.training.huggingface import CompressionCallback  # first, since it names the extra

    # isort: split
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijk"]
    Path("vocab.txt").write_text("\n".join(words))
    Path("text.txt").write_text("\n".join(" ".join(RANDOM.choice(words[5:], 12)) for _ in range(200)))
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(words), "max_position_embeddings": 32}
    for folder, made, budget in (
        ("encoder", transformers.BertForSequenceClassification(transformers.BertConfig(**sizes)), {}),
        ("decoder", transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)), {"min_score": 100}),
    ):
        made.save_pretrained(folder)
        transformers.BertTokenizerFast.from_pretrained(".").save_pretrained(folder)
        assert_compressed(featherweight.compress(folder, "text.txt", **FOR_SIZE | budget))
    subprocess.run([sys.executable, "out/generate.py", "a b", "4"], check=True)
    arguments = transformers.TrainingArguments("run", max_steps=2, use_cpu=True, report_to="none")
    rows = [{"input_ids": ids, "labels": 0} for ids in RANDOM.integers(len(words), size=(8, 6)).tolist()]
    bert = transformers.AutoModelForSequenceClassification.from_pretrained("encoder")
    trainer = transformers.Trainer(bert, arguments, train_dataset=rows)
    compression = CompressionCallback(QuantizationAwareTrainingConfig()).attach(trainer)
    trainer.train()
    compression.save("int8")


def lightning():
    from featherweight.training.lightning import CompressionCallback  # first, since it names the extra

    # isort: split
    from lightning import LightningModule, Trainer
    from torch import from_numpy, nn, optim

    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(64, 8)

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch):
            return self(batch).square().mean()

        def configure_optimizers(self):
            return optim.SGD(self.parameters(), 0.01)

    compression = CompressionCallback(QuantizationAwareTrainingConfig())
    Trainer(max_epochs=1, accelerator="cpu", logger=False, callbacks=[compression]).fit(
        Module(), iter([from_numpy(ROWS)])
    )
    compression.save("int8")
    assert json.loads(Path("int8/best_model.json").read_text())["weights"]


def dask():
    result = featherweight.compress(model(), ROWS, workers=2, **FOR_SIZE)
    assert_compressed(result)


def openvino():
    assert_compressed(featherweight.compress(model(), ROWS, runtime="openvino", **FOR_SIZE))


def optuna():
    tuned("tpe")


def tensorboard():
    featherweight.set_tensorboard(True)
    tuned()
    assert list(Path().rglob("events.out.tfevents.*"))


def mxnet():
    from featherweight.adaptor.mxnet import mx

    network = mx.gluon.nn.HybridSequential()
    network.add(mx.gluon.nn.Conv2D(32, 3, activation="relu"), mx.gluon.nn.Dense(8))
    network.initialize()
    network.hybridize()
    network(mx.nd.array(IMAGES))
    network.export("net")
    assert_compressed(featherweight.compress("net-symbol.json", IMAGES, **FOR_SIZE))


def mindspore():
    from featherweight.mindspore import SimulatedQuantizationAwareTraining, export  # first, since it names the extra

    # isort: split
    from mindspore import Tensor, nn

    algorithm = SimulatedQuantizationAwareTraining()
    quantized = algorithm.apply(nn.SequentialCell(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Dense(512, 8)))
    quantized.set_train()(Tensor(IMAGES))
    export(algorithm.convert(quantized), Tensor(IMAGES), file_name="int8.onnx")
    assert "QuantizeLinear" in {node.op_type for node in onnx.load("int8.onnx").graph.node}


if __name__ == "__main__":
    globals()[sys.argv[1]]()
