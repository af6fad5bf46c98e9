"""The journal behind --resume: every measurement, and the files of the best trials, in the output folder."""

from __future__ import annotations

import shutil
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from featherweight.engine.core.files import write_text
from featherweight.engine.core.plain import from_plain, to_plain
from featherweight.engine.core.plan import Plan
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.store import TensorStore
from featherweight.engine.tuning.candidate import Candidate
from featherweight.engine.tuning.checkpoint_file import MALFORMED, CheckpointFile, Ending, Line
from featherweight.engine.tuning.journal import Journal, Judgement, Value
from featherweight.engine.tuning.kept import Kept, copy_into
from featherweight.engine.tuning.trial import Trial

EXPORT, TRAINED, RESULT = "export", "trained", "result"
_KEPT = "kept"


class Checkpoint(Journal):
    keeps_measurements = True

    def __init__(self, file: CheckpointFile, root: Path, started: float, progress: Progress) -> None:
        """`root` is the output folder. `started` is on the clock of `time.monotonic`."""
        self.root, self._file, self._started, self._progress = root, file, started, progress
        self._folder, self._has_warned = file.path.parent / _KEPT, False
        self.trials = [line.trial for line in file.lines if line.trial]
        self.kept = next((line.kept for line in reversed(file.lines) if line.kept is not None), {})
        self.ending = file.lines[-1].ending if file.lines else None
        self.seconds = file.lines[-1].seconds if file.lines else 0.0
        self._judgements = {line.trial.number: line.judgement for line in file.lines if line.trial}
        self._values: dict[str, deque[Any]] = defaultdict(deque)
        for line in file.lines:
            if line.key:
                self._values[line.key].append(line.value)
        self._is_running, self._has_unsaved_files = not self.seconds, False

    def begin(self, original: Artifact, score: float | None) -> None:
        if not self._is_running:
            self._started, self._is_running = time.monotonic() - self.seconds, True

    def earlier(self, folder: Path) -> Iterator[tuple[Trial, Artifact | None]]:
        for trial in self.trials:
            kept = self.kept.get(str(trial.number))
            yield trial, kept.artifact(self.root, folder) if kept else None

    def judgement(self, trial: Trial) -> Judgement | None:
        return self._judgements[trial.number]

    def plans(self, store: TensorStore) -> Iterator[tuple[int | None, Plan, bool]]:
        for name, kept in self.kept.items():
            if name.isdigit() or name == TRAINED:
                yield None if name == TRAINED else int(name), *kept.read_plan(self.root, store)

    def knows(self, key: str) -> bool:
        return bool(self._values[key])

    def remember(self, key: str, kind: Any, compute: Callable[[], Value]) -> Value:
        if self._values[key]:
            with suppress(*MALFORMED):
                return from_plain(kind, self._values[key].popleft())
        value, was_current = compute(), self._file.is_current
        self._file.lines.append(Line(self._elapsed, key, to_plain(value)))
        if was_current:  # or else it waits for the next trial
            with self._forgiving():
                self._file.flush()
        return value

    def save(
        self, trial: Trial | None, judgement: Judgement | None, best: Candidate | None, others: Sequence[Candidate]
    ) -> None:
        kept, names = None, self.kept.keys() & {EXPORT, *([] if judgement else [TRAINED])}
        try:
            with self._forgiving():
                copies = {str(x.trial): self._copy(x, with_arrays=x is best) for x in {best, *others} if x}
                kept = copies | {name: self.kept[name] for name in names}
        finally:  # without its files, the trial waits for the next call
            self._file.lines.append(Line(self._elapsed, trial=trial, judgement=judgement, kept=kept))
            self._commit(kept)
            self._has_unsaved_files = not self._file.is_current

    def hold(self, plan: Plan, store: TensorStore) -> None:
        if TRAINED not in self.kept:
            self._add(TRAINED, lambda folder: Kept.of(self.root, plan=_saved(plan, folder, store)))

    def keep_export(self, artifact: Artifact) -> None:
        if EXPORT not in self.kept:
            self._add(EXPORT, lambda folder: Kept.of(self.root, copy_into(folder, artifact.files)))

    def finish(self, published: Mapping[str, Kept], ending: Ending) -> None:
        """The files in the output folder take the place of its own."""
        self._file.lines.append(Line(self._elapsed, kept=dict(published), ending=ending))
        self._commit(dict(published))

    def make_room(self, needed: int) -> bool:
        """Deletes its files, if that leaves room for so many bytes."""
        held = sum(file.stat().st_size for file in self._folder.glob("*/*"))
        if is_enough := bool(held) and held + shutil.disk_usage(self.root).free > needed:
            shutil.rmtree(self._folder, ignore_errors=True)
        return is_enough

    @property
    def _elapsed(self) -> float:
        return round(time.monotonic() - self._started, 3) if self._is_running else self.seconds

    def _copy(self, candidate: Candidate, *, with_arrays: bool) -> Kept:
        folder, kept = self._folder / str(candidate.trial), self.kept.get(str(candidate.trial))
        if kept and (self.root / kept.names[0]).parent == folder:
            return kept
        model = copy_into(folder, candidate.artifact.files)
        plan = _saved(candidate.plan, folder, candidate.planner.store if with_arrays else None)
        return Kept.of(self.root, model, plan)

    def _add(self, name: str, write: Callable[[Path], Kept]) -> None:
        kept = None
        if not self._has_unsaved_files:
            with self._forgiving():
                kept = self.kept | {name: write(self._folder / name)}
                self._file.lines.append(Line(self._elapsed, kept=kept))
        self._commit(kept)

    def _commit(self, kept: dict[str, Kept] | None) -> None:
        """Files are written before the line that lists them, and deleted after the line that does not."""
        if kept is not None:
            with self._forgiving():
                self._file.flush()
                self.kept = kept
        listed = {(self.root / name).parent for entry in self.kept.values() for name in entry.names}
        for folder in set(self._folder.glob("*")) - listed:
            shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            self._folder.rmdir()

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        """A result is worth more than its checkpoint, so a failure to write only warns."""
        try:
            yield
        except (OSError, SafetensorError) as error:
            if not self._has_warned:
                reason = getattr(error, "strerror", None) or error
                self._progress.note(f"Progress cannot be saved in {self.root} ({reason}). The search goes on without.")
            self._has_warned = True


def _saved(plan: Plan, folder: Path, store: TensorStore | None) -> list[Path]:
    path = folder / "plan.json"
    if store is None:
        write_text(path, plan.to_json())
        return [path]
    plan.save(path, store)
    return [path, path.with_suffix(".safetensors")]
