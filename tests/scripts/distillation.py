"""Distil into a small student whose own labels are all wrong, so that only the teacher can teach it."""

import json

import bars
import torch
from network import Net, accuracy, loader, predict, trained
from neural_compressor.config import DistillationConfig, KnowledgeDistillationLossConfig
from neural_compressor.training import prepare_compression
from neural_compressor.utils.pytorch import load

teacher = trained()
teacher_before = predict(teacher)
student = Net(width=2)
untrained = accuracy(student)

criterion = KnowledgeDistillationLossConfig(temperature=2.0, loss_types=["CE", "CE"], loss_weights=[0.1, 0.9])
compression_manager = prepare_compression(student, DistillationConfig(teacher_model=teacher, criterion=criterion))
compression_manager.callbacks.on_train_begin()
model = compression_manager.model
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
losses = []
for epoch in range(3):
    model.train()
    compression_manager.callbacks.on_epoch_begin(epoch)
    for i, (images, labels) in enumerate(loader(bars.TRAIN, shuffle=True)):
        compression_manager.callbacks.on_step_begin(i)
        output = model(images)
        own = torch.nn.functional.cross_entropy(output, (labels + 1) % 4)
        loss = compression_manager.callbacks.on_after_compute_loss(images, output, own)
        soft = torch.nn.functional.cross_entropy(output / 2, (teacher(images) / 2).softmax(1))
        losses.append([loss.item(), (0.1 * own + 0.9 * 4 * soft).item()])
        optimizer.zero_grad()
        loss.backward()
        compression_manager.callbacks.on_before_optimizer_step()
        optimizer.step()
        compression_manager.callbacks.on_step_end()
    compression_manager.callbacks.on_epoch_end()
compression_manager.callbacks.on_train_end()
compression_manager.save("student")

results = {
    "untrained": untrained,
    "student": accuracy(load("student", Net(width=2))),
    "losses": losses,
    "teacher_unchanged": torch.equal(predict(teacher), teacher_before),
}
print(json.dumps(results))
