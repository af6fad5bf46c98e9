"""The training loop with featherweight's hooks in it."""

import torch
from torch import nn

from examples.fashion_mnist.data import Split
from examples.fashion_mnist.float_training import loss_of, mirror_some, sgd
from featherweight.training import CallBacks

RATE = 0.01


def fine_tune(
    model: nn.Module, callbacks: CallBacks, rows: Split, epochs: int = 1, rate: float = RATE, seed: int = 0
) -> None:
    """Trains at a rate that falls to zero. With quantization, the last hook converts the model to integers."""
    torch.manual_seed(seed)
    batches = rows.shuffled(seed)
    callbacks.on_train_begin()
    model.train()
    optimizer = sgd(model, rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=epochs * len(batches))
    for epoch in range(epochs):
        callbacks.on_epoch_begin(epoch)
        for step, (images, labels) in enumerate(batches):
            callbacks.on_step_begin(step)
            images = mirror_some(images)
            logits = model(images)
            loss = callbacks.on_after_compute_loss(images, logits, loss_of(logits, labels))
            optimizer.zero_grad()
            loss.backward()
            callbacks.on_before_optimizer_step()
            optimizer.step()
            callbacks.on_after_optimizer_step()
            schedule.step()
            callbacks.on_step_end()
        callbacks.on_epoch_end()
    callbacks.on_train_end()
    model.eval()
