"""One of two ranks: trains with each trainer, whole and resumed, and stores how each run ended."""

import sys
from pathlib import Path

import lightning.pytorch as pl
import torch

from featherweight.training import huggingface, lightning
from tests.trainers import runs


def with_transformers(folder, resume=None):
    settings = {"gradient_accumulation_steps": 2, "save_strategy": "steps", "save_steps": 2, "ddp_backend": "gloo"}
    trainer = runs.trainer_for(runs.bert(), folder, per_device_train_batch_size=2, **settings)
    callback = huggingface.CompressionCallback(runs.bert_configs()).attach(trainer)
    trainer.train(resume and str(folder / "checkpoint-2"))
    return callback


def with_lightning(folder, resume=None):
    model, callback = runs.lit_class(pl)(), lightning.CompressionCallback(runs.network_configs("net.1"))
    torch.manual_seed(torch.distributed.get_rank() + bool(resume))
    saver = pl.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    settings = {"devices": 2, "strategy": "ddp", "accumulate_grad_batches": 2}
    trainer = runs.lightning_trainer(pl, folder, [callback, saver], **settings)
    trainer.fit(model, runs.points(2), runs.points(shuffle=False), ckpt_path=resume and folder / "epoch=0.ckpt")
    return callback


def main(folder):
    found = {}
    for train in (with_transformers, with_lightning):
        name = train.__name__
        whole = train(folder / name)
        whole.save(folder / name / "by_all")
        if not torch.distributed.get_rank():
            whole.save(folder / name / "by_the_first")
        found[name] = {
            "whole": runs.outcome(whole),
            "resumed": runs.outcome(train(folder / name, resume=True)),
            "sparsity": [x.sparsity for x in whole.manager.techniques["pruning"].pruners],
        }
    torch.save(found, folder / f"{torch.distributed.get_rank()}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
