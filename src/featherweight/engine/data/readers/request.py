"""What every reader is told."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.fitting import LABEL_NAMES, listing, match_names
from featherweight.engine.data.preprocessor import Preprocessor


@dataclass(frozen=True)
class Request:
    signature: Signature
    scratch: Path
    preprocessor: Preprocessor | None = None
    input_columns: Sequence[str] | None = None
    label_column: str | None = None
    limit: int | None = None

    def choose_label(self, names: Collection[str], source: str) -> str | None:
        """Which of the named arrays holds the labels."""
        if self.label_column is None:
            taken = {spec.name for spec in self.signature.inputs}
            return next((name for name in names if name.lower() in LABEL_NAMES and name not in taken), None)
        if self.label_column not in names:
            raise InputError(f"--label-column names {self.label_column!r}, but {source} has {listing(names)}.")
        return self.label_column

    def choose_arrays(self, names: Collection[str], source: str) -> tuple[dict[str, str], str | None]:
        """The name of the array for each model input, and that of the labels."""
        label = self.choose_label(names, source)
        if not self.input_columns:
            return match_names([name for name in names if name != label], self.signature, source), label
        wanted = [spec.name for spec in self.signature.inputs]
        if len(self.input_columns) != len(wanted) or any(name not in names for name in self.input_columns):
            raise InputError(
                f"--input-columns must name one array for each input ({listing(wanted)}), "
                f"but it names {listing(self.input_columns)}, and {source} has {listing(names)}."
            )
        chosen = wanted if set(self.input_columns) == set(wanted) else self.input_columns
        return dict(zip(wanted, chosen, strict=True)), label
