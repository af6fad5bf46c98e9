"""`featherweight inspect`: where a model's time and bytes go, and what compression could do to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from featherweight.engine.backends.onnx.storage import stored_sizes
from featherweight.engine.core.errors import InputError, RuntimeFailure
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.graph import Graph
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.roles import Format, Kernel
from featherweight.engine.core.signature import Arrays, TensorSpec
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import host_target
from featherweight.engine.data.readers import open_dataset
from featherweight.engine.data.reading import Guesses
from featherweight.engine.data.synthetic import synthetic_rows
from featherweight.engine.pipeline import options
from featherweight.engine.pipeline.findings import environment
from featherweight.engine.pipeline.loading import (
    example_batch,
    load_format,
    open_as_onnx,
    open_session,
    usable_signature,
)
from featherweight.engine.pipeline.reading_options import ReadingOptions, parse_reading
from featherweight.engine.pipeline.runtimes import Libraries, open_runtime, run_by
from featherweight.engine.report.inspection import Inspection, KernelGroup, LayerFacts, Port, StorageGroup
from featherweight.engine.tuning.layer_times import count_kernels, layer_times, profile
from featherweight.engine.tuning.samples import timing_batches
from featherweight.engine.tuning.timing import race

_TIMING_SECONDS = 2.0
_QUANTIZED_TYPES = frozenset({"int8", "uint8", "int4", "uint4"})


def inspect(
    model: object,
    data: object = None,
    *,
    threads: int = 1,
    batch: int | None = None,
    ops_library: Libraries = None,
    progress: Progress | None = None,
    **data_options: Unpack[ReadingOptions],
) -> Inspection:
    """Without `data`, the model is run on made-up inputs."""
    progress, scratch = progress or Progress(), Scratch()
    options.positive(threads, "--threads")
    reading, runner = parse_reading(data_options), open_runtime("onnxruntime", ops_library)
    source = run_by(open_as_onnx(model, data, reading, scratch.path, progress), runner)
    signature, batch = source.signature, options.deployed_batch(batch, source.signature)
    with _advising_data(made_up=data is None):
        dataset = open_dataset(
            synthetic_rows(signature, max(batch, 2)) if data is None else data,
            signature,
            scratch=scratch.path,
            preprocessor=source.preprocessor,
            reading=None if data is None else reading,
            guesses=Guesses(progress.note),
        )
    path = source.artifact.path
    with progress.task("Timing"):
        session = open_session(source, threads)
        with _advising_data(made_up=data is None):
            example = example_batch(source, dataset)
            batches = timing_batches(dataset, usable_signature(source, example), batch)
            outputs = session.run(batches[0])
            (timing,) = race([session], batches, _TIMING_SECONDS)
        del session
        kernels = profile(runner, path, batches, threads)
    with progress.task("Reading the model"):
        storage = _storage(path)
        loaded = load_format(source, example, scratch.path)
        layers = _layers(loaded.graph, kernels, quantized=any(group.dtype in _QUANTIZED_TYPES for group in storage))
    return Inspection(
        source.name,
        environment(host_target(), threads, batch, source.runtime),
        _ports(signature.inputs, batches[0]),
        _ports(signature.outputs, outputs),
        data is None,
        timing.latency_ms,
        timing.p95_ms,
        source.artifact.bytes,
        *count_kernels(kernels),
        _kernel_groups(kernels),
        storage,
        layers,
        _rewrites(loaded, TensorStore(scratch.path / "tensors"), progress),
    )


@contextmanager
def _advising_data(*, made_up: bool) -> Iterator[None]:
    try:
        yield
    except (InputError, RuntimeFailure) as error:
        if made_up:
            raise InputError(f"Made-up inputs do not suit this model: pass real ones with --data. {error}") from error
        raise InputError(str(error)) from error


def _ports(specs: Sequence[TensorSpec], timed: Arrays) -> list[Port]:
    return [Port(spec.name, str(spec.dtype), spec.shape, timed[spec.name].shape) for spec in specs]


def _share(milliseconds: float, kernels: Sequence[Kernel]) -> float:
    return milliseconds / (sum(kernel.milliseconds for kernel in kernels) or 1)


def _kernel_groups(kernels: Sequence[Kernel]) -> list[KernelGroup]:
    times = defaultdict(list)
    for kernel in kernels:
        times[kernel.op, kernel.integer].append(kernel.milliseconds)
    groups = (KernelGroup(*key, len(each), _share(sum(each), kernels)) for key, each in times.items())
    return sorted(groups, key=lambda group: -group.time_share)


def _layers(graph: Graph, kernels: Sequence[Kernel], *, quantized: bool) -> list[LayerFacts]:
    # The kernels come from the user's own file, so they go by the names in it.
    layers = {name: replace(x, aliases=x.aliases | {name, *x.source_names}) for name, x in graph.layers.items()}
    known = {alias for layer in layers.values() for alias in layer.aliases}

    def is_quantized(kernel: Kernel) -> bool:
        """Such layers are missing from the graph, which describes float weights only."""
        return kernel.integer or (quantized and kernel.reads_weight and known.isdisjoint(kernel.names))

    times = layer_times(replace(graph, layers=layers), [kernel for kernel in kernels if not is_quantized(kernel)])
    facts = []
    for name, layer in layers.items():
        modes, share = tuple(mode for mode in layer.modes if mode != "float"), _share(times[name], kernels)
        facts.append(LayerFacts(name, layer.op, layer.parameters, share, modes, layer.restriction, layer.source_names))
    for kernel in filter(is_quantized, kernels):
        reason = "it already runs in integers" if kernel.integer else "its weights are already integers"
        facts.append(LayerFacts(kernel.names[0], kernel.op, None, _share(kernel.milliseconds, kernels), (), reason))
    return facts


def _storage(path: Path) -> list[StorageGroup]:
    groups = (StorageGroup(*key, len(each), sum(each)) for key, each in stored_sizes(path).items())
    return sorted(groups, key=lambda group: -group.bytes)


def _rewrites(model: Format, store: TensorStore, progress: Progress) -> dict[str, str]:
    """Each is tried on the result of those before it, as in a search."""
    found, rewrites = {}, model.optional_rewrites()
    for option in progress.track(rewrites, "Trying exact rewrites", len(rewrites)):
        if (rewritten := model.rewritten([Rewrite(option.name)], store)) is not model:
            found[option.name], model = option.description, rewritten
    return found
