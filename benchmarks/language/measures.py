"""Scores and times the files, with none of featherweight's own scoring."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnxruntime as ort
import torch

from featherweight.engine.backends.onnx.language.generate import Generator

PROMPT, NEW_TOKENS = 128, 64


def open_session(path: Path, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or one file's threads slow the next
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def size(path: Path) -> int:
    files = path.glob("*.safetensors") if path.is_dir() else path.parent.glob(f"{path.name}*")
    return sum(file.stat().st_size for file in files)


@torch.no_grad()
def perplexity(path: Path, windows: np.ndarray) -> float:
    """Of an ONNX file in ONNX Runtime, or of a folder in transformers."""
    logits = _logits_function(path)
    losses = [torch.nn.functional.cross_entropy(logits(ids[None])[0, :-1], ids[1:]) for ids in torch.tensor(windows)]
    return torch.stack(losses).mean().exp().item()


def _logits_function(path: Path) -> Callable[[torch.Tensor], torch.Tensor]:
    if path.is_dir():
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
        return lambda ids: model(ids, use_cache=False).logits
    session = open_session(path, torch.get_num_threads())
    return lambda ids: torch.from_numpy(Generator(session).feed(ids.numpy()))


def speeds(paths: Mapping[str, Path], window: np.ndarray, threads: int, rounds: int) -> dict[str, tuple[float, float]]:
    """Tokens per second of a prompt and of generation: medians of rounds in which every file takes a turn."""
    sessions = {name: open_session(path, threads) for name, path in paths.items()}
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in paths}
    for turn in range(rounds + 1):
        for name in np.roll(list(paths), turn):
            generator, started = Generator(sessions[name]), time.perf_counter()
            first = generator.generate(window[:PROMPT].tolist(), 1)
            prompted = time.perf_counter()
            generator.generate(first, NEW_TOKENS)
            times[name].append((PROMPT / (prompted - started), NEW_TOKENS / (time.perf_counter() - prompted)))
    return {name: tuple(map(statistics.median, zip(*own[1:], strict=True))) for name, own in times.items()}


def cache_agreement(path: Path, prompts: np.ndarray, count: int) -> tuple[int, int]:
    """How many generated tokens are the same when the whole sequence is run again for each, and of how many."""
    session, same = open_session(path, torch.get_num_threads()), 0
    for prompt in prompts.tolist():
        cached = Generator(session).generate(prompt, count)
        same += sum(Generator(session).generate(prompt + cached[:at], 1) == [cached[at]] for at in range(count))
    return same, count * len(prompts)
