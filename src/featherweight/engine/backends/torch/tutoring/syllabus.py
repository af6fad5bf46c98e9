"""The tensors that a student is to match, a sample of the teacher's values for them, and the distance to that."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from featherweight.engine.backends.torch.distillation.losses import ON_FEATURES, aligned
from featherweight.engine.backends.torch.tutoring.network import Network, Tensors
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.tuition import NotTrainable
from featherweight.engine.data.metrics import Evidence
from featherweight.engine.data.metrics.classifier import Classifier
from featherweight.engine.data.padding import real_tokens

DECISION = ""
"""Among a student's distances, the key of the divergence of its classes. No tensor has this name."""
_FEWEST_VECTORS = 64
# In units of a tensor's own size. Beyond it lie masks, which are nothing to learn and would overflow float16.
_LARGEST = 1e4


class Syllabus:
    def __init__(self, teacher: Network, batches: Sequence[Arrays], bytes_per_batch: float) -> None:
        """`batches` show how large each tensor is."""
        graph, self._teacher = teacher.graph, teacher
        residuals = [x for x in graph.bundles() if x.is_residual and x.result not in graph.outputs]
        self._pictures = {x.result for x in residuals if x.kind == "channels"}
        self.states = list(dict.fromkeys(x.result for x in residuals))
        seen = [teacher.run(batch, [*graph.outputs, *self.states]) for batch in batches]
        self.outputs = [name for name in graph.outputs if seen[0][name].is_floating_point()]
        if not self.outputs:
            raise NotTrainable("the model has no output in floating point")
        self.names = [*self.outputs, *self.states]
        self._sizes = {name: _size([x[name] for x in seen], graph.output_parts.get(name)) for name in self.names}
        first = graph.outputs[0]
        is_plain = first in self.outputs and first not in graph.output_parts
        self._classes = first if is_plain and _holds_classes(first, seen[0][first], batches[0]) else None
        self._bytes_each = bytes_per_batch / len(self.names)

    def answers(self, batch: Arrays, seed: int) -> Arrays:
        """For each tensor its shape, some places in it, and the vectors there."""
        rng, answers = np.random.default_rng(seed), Arrays()
        with torch.no_grad():
            found = self._teacher.run(batch, self.names)
        for name, tensor in found.items():
            tensor, is_output = self._channels_last(name, tensor), name in self.outputs
            quota = max(int(self._bytes_each / 2 / max(tensor.shape[-1], 1)), _FEWEST_VECTORS, is_output * len(tensor))
            places = _places(tuple(tensor.shape), batch, quota, rng)
            vectors = self._vectors(name, tensor, places).to(torch.float32 if is_output else torch.float16)
            answers |= {f"{name}/values": vectors.cpu().numpy(), f"{name}/places": places}
            answers[f"{name}/shape"] = np.array(tensor.shape)
        return answers

    def reshaped(self, found: Tensors, answers: Arrays) -> set[str]:
        """The tensors that the student has in another shape, as when it merges tokens."""
        return {x for x in found if self._channels_last(x, found[x]).shape != tuple(answers[f"{x}/shape"])}

    def distances(self, found: Tensors, answers: Arrays, reshaped: Collection[str] = ()) -> Tensors:
        """Noise power over signal power, for each tensor that can be compared.

        `reshaped` are known from long rows: merging may leave a short row all its tokens, in another order.
        """
        distances = {}
        for name, tensor in found.items():
            tensor, shape = self._channels_last(name, tensor), tuple(answers[f"{name}/shape"])
            places, values = answers[f"{name}/places"], answers[f"{name}/values"]
            if name in reshaped or tensor.shape != shape:
                if name in self.outputs or tensor.dim() != 3 or tensor.shape[::2] != shape[::2]:
                    continue
                # Tokens were merged or dropped, and only the first is still in its place.
                first = places % shape[1] == 0
                places, values = places[first] // shape[1] * tensor.shape[1], values[first]
            if values.size:
                student, teacher = aligned(self._vectors(name, tensor, places), torch.from_numpy(values))
                counted = teacher.abs() < _LARGEST
                distances[name] = ON_FEATURES["MSE"](student.where(counted, 0), teacher.where(counted, 0))
                if name == self._classes:
                    distances[DECISION] = ON_FEATURES["KL"](student * self._sizes[name], teacher * self._sizes[name])
        return distances

    def _channels_last(self, name: str, tensor: Tensor) -> Tensor:
        """A size that differs from part to part is divided out here, and any other from the sample alone."""
        if self._sizes[name].dim():
            tensor = tensor / self._sizes[name]
        if name in self._pictures:
            return tensor.movedim(1, -1)
        return tensor.reshape(len(tensor), -1) if name == self._classes else torch.atleast_2d(tensor)

    def _vectors(self, name: str, tensor: Tensor, places: np.ndarray) -> Tensor:
        vectors = tensor.flatten(0, -2).index_select(0, self._teacher.tensor(places)).float()
        return vectors if self._sizes[name].dim() else vectors / self._sizes[name]


def _places(shape: tuple[int, ...], batch: Arrays, quota: int, rng: np.random.Generator) -> np.ndarray:
    """No padding. First tokens get up to half of the quota, since a classifier reads nothing else."""
    places = rng.permutation(real_tokens(np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1), batch).ravel())
    first = places[places % shape[1] == 0][: quota // 2] if len(shape) == 3 and len(places) else places[:0]
    return np.concatenate([first, places[~np.isin(places, first)]])[:quota]


def _size(tensors: Sequence[Tensor], parts: np.ndarray | None) -> Tensor:
    """The root mean square: of each part, if the tensor joins several."""
    if parts is not None:
        numbers = torch.tensor(parts, dtype=torch.int64, device=tensors[0].device)
        sizes = [_size([x.masked_select(numbers == n) for x in tensors], None) for n in range(parts.max() + 1)]
        return torch.stack(sizes)[numbers]
    squares = torch.cat([x.flatten() for x in tensors]).float().square()
    return squares[squares < 1e16].mean().sqrt().nan_to_num(1).clamp(min=1e-12)


def _holds_classes(name: str, output: Tensor, batch: Arrays) -> bool:
    try:
        classifier = Classifier(Evidence([{name: output.cpu().numpy()}], len(next(iter(batch.values())))))
    except InputError:
        return False
    return classifier.has_scores and classifier.is_evident
