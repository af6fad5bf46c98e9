"""Prints Markdown a row at a time, so that a run that is cut short keeps what it measured."""

from __future__ import annotations

import torch

from benchmarks.race import machine


def print_header(*columns: str) -> None:
    print_row(*columns)
    print_row("---", *["---:"] * (len(columns) - 1))


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_machine() -> None:
    versions = ", ".join(f"{package} {machine.version(package)}" for package in ("torch", "onnxruntime"))
    print(f"Measured on {machine.cpu()}, {machine.cores()} cores; {versions}.", end=" ")
    print(f"Threads for training: {torch.get_num_threads()}.")
