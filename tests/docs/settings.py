"""The names and files that each page's samples assume. A page that is not in `SETTINGS` gets `Usual`."""

from collections import OrderedDict
from functools import cached_property
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import nn

import featherweight
from featherweight import experimental
from featherweight.engine.backends.openvino.library import openvino
from featherweight.training import prepare_compression
from tests.cli.models import FEATURES, text_model
from tests.docs import files
from tests.docs.pages import samples
from tests.docs.running import Setting
from tests.language import models as language
from tests.trainers import runs

_RUN = "featherweight run", "It takes the process over, so tests/cli/test_run.py runs it in others."


def network(width=16, features=FEATURES):
    return nn.Sequential(OrderedDict(fc1=nn.Linear(features, width), relu=nn.ReLU(), fc2=nn.Linear(width, 8)))


class Usual(Setting):
    """A classifier, as a module and as ONNX files, with its data and what trains it."""

    files = files.USUAL
    MyModel = staticmethod(network)
    model = cached_property(lambda self: network())
    module = student = net = property(lambda self: self.model)
    teacher = cached_property(lambda self: network(32))
    optimizer = cached_property(lambda self: torch.optim.SGD(self.model.parameters(), 0.01))
    criterion = loss_func = nn.CrossEntropyLoss()
    images = inputs = example_inputs = x = (torch.arange(8 * FEATURES) ** 1.5).cos().view(8, FEATURES)
    labels = torch.arange(8)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), batch_size=4)
    train_loader = validation_loader = test_loader = calib_dataloader = loader

    def train(self, model):
        for images, labels in self.loader:
            self.optimizer.zero_grad()
            self.criterion(model(images), labels).backward()
            self.optimizer.step()

    train_func = train

    def evaluate(self, model):
        return 1.0


class Commands(Usual):
    left_out = _RUN, ("featherweight demo", "It fetches DistilBERT, and takes five minutes.")


class Migrating(Usual):
    left_out = (_RUN,)


class Cluster(Usual):
    left_out = (("--scheduler", "Its address is an example. tests/cluster starts schedulers of its own."),)


class Training(Usual):
    are_separate = True

    @cached_property
    def manager(self):
        return prepare_compression(self.model, featherweight.QuantizationAwareTrainingConfig())


class Saved(Usual):
    @staticmethod
    def _save(path):
        conf = featherweight.PostTrainingQuantConfig()
        featherweight.quantization.fit(network(), conf, Usual.loader).save(path)

    files = (("int8", _save),)


class Components(Usual):
    def _page_yaml(path):
        path.write_text(next(x.text for x in samples("docs/components.md") if x.language == "yaml"))

    files = (("prune.yaml", _page_yaml),)
    net = cached_property(lambda self: network(features=16))
    inputs = torch.ones(8, 16)
    output = cached_property(lambda self: self.net(self.inputs))
    loss = cached_property(lambda self: self.criterion(self.output, self.labels))

    def _component(self, kind, text):
        data = "dataloader: {batch_size: 8, dataset: {dummy: {shape: [16, 16], low: 0, high: 1}}}"
        train = f"train: {{end_epoch: 1, optimizer: {{SGD: {{learning_rate: 0.01}}}}, {data}"
        Path("part.yaml").write_text(f"model: {{name: net, framework: pytorch}}\n{text.replace('TRAIN', train)}")
        component = kind("part.yaml")
        component.model = self.net
        return component

    @cached_property
    def distiller(self):
        text = "distillation: {TRAIN, criterion: {KnowledgeDistillationLoss: {}}}}"
        component = self._component(experimental.Distillation, text)
        component.teacher_model = network(features=16)
        component.pre_process()
        return component

    @cached_property
    def quantizer(self):
        return self._component(experimental.Quantization, "quantization: {approach: quant_aware_training, TRAIN}}")


class Data(Usual):
    class _Flagged(nn.Linear):
        def forward(self, features, normalize=False):
            return super().forward(features.tanh() if normalize else features)

    ids = mask = np.ones((8, 4), np.int64)
    module = cached_property(lambda self: self._Flagged(FEATURES, 8))


class OpenVino(Usual):
    openvino = property(lambda self: openvino())


class Language(Usual):
    files = (
        ("HuggingFaceTB/SmolLM2-135M", lambda path: language.save(language.untrained("gpt2"), path)),
        ("wiki.txt", lambda path: path.write_text("\n".join(language.sentences(60)))),
    )
    model = cached_property(lambda self: language.untrained("gpt2"))
    prompt_ids = torch.from_numpy(language.windows(1))[:, :4]
    loader = torch.from_numpy(language.windows(4)).split(2)
    are_separate = True


class Readme(Migrating):
    files = Usual.files + Language.files


class Text(Usual):
    def _tokenizer(path):
        tokenizer = language.tokenizer()
        tokenizer.pad_token = tokenizer.eos_token
        tokenizer.save_pretrained(path)

    files = ("sentence-transformers/all-MiniLM-L6-v2", _tokenizer), ("featherweight-out/model.onnx", text_model)
    sentences = tuple(language.sentences(2))
    left_out = tuple(
        (f"--data {name}", "It needs a published model. test_sentences_and_words.py compresses tiny ones of its kind.")
        for name in ("pairs.tsv", "sentences.jsonl")
    )


class Trainers(Usual):
    bert = cached_property(lambda self: runs.bert())
    train_rows = runs.sentences(8)
    teacher = cached_property(lambda self: runs.network(24))
    train_loader = runs.points()

    @cached_property
    def training_args(self):
        return transformers.TrainingArguments("run", max_steps=2, use_cpu=True, report_to="none")

    @cached_property
    def lightning_module(self):
        return runs.lit_class(import_module("lightning"))()


SETTINGS = {
    "README.md": Readme,
    "docs/cluster.md": Cluster,
    "docs/commands.md": Commands,
    "docs/components.md": Components,
    "docs/data.md": Data,
    "docs/language-models.md": Language,
    "docs/migration.md": Migrating,
    "docs/openvino.md": OpenVino,
    "docs/pytorch.md": Saved,
    "docs/text-models.md": Text,
    "docs/trainers.md": Trainers,
    "docs/training.md": Training,
}
