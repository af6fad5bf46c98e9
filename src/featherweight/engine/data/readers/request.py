"""What every reader is told."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.embeddings import embeds_text
from featherweight.engine.data.fitting import LABEL_NAMES, listing, match_names
from featherweight.engine.data.pixels import PixelEncoder
from featherweight.engine.data.preprocessor import ImageEncoder, Preprocessor, TextEncoder, WordEncoder
from featherweight.engine.data.reading import Guesses, ImageOptions, Reading


@dataclass(frozen=True)
class Request:
    signature: Signature
    scratch: Path
    preprocessor: Preprocessor | None = None
    reading: Reading = field(default_factory=Reading)
    limit: int | None = None
    guesses: Guesses = field(default_factory=Guesses)

    @property
    def input_columns(self) -> Sequence[str] | None:
        return self.reading.input_columns

    @property
    def label_column(self) -> str | None:
        return self.reading.label_column

    @property
    def class_names(self) -> Sequence[str] | None:
        return self.reading.class_names or (self.preprocessor.class_names if self.preprocessor else None)

    @property
    def takes_text(self) -> bool:
        return self.preprocessor is not None and self.preprocessor.encode_text is not None

    @property
    def takes_words(self) -> bool:
        return self.preprocessor is not None and self.preprocessor.encode_words is not None

    @property
    def embeds_text(self) -> bool:
        return embeds_text(*([spec.name for spec in ends] for ends in (self.signature.inputs, self.signature.outputs)))

    @property
    def takes_strings(self) -> bool:
        """Whether the model itself reads strings, as scikit-learn's exports do."""
        return any(spec.dtype.kind in "OU" for spec in self.signature.inputs)

    def text_encoder(self, source: str) -> TextEncoder:
        if self.preprocessor is None or self.preprocessor.encode_text is None:
            raise InputError(
                f"Found text in {source}, but the model takes {listing(self.signature.inputs)} and has no tokenizer. "
                "Pass an .npz file of preprocessed arrays as the data, or the Hugging Face folder or id as the model."
            )
        return self.preprocessor.encode_text

    def word_encoder(self, source: str) -> WordEncoder:
        self.text_encoder(source)
        if self.preprocessor is None or self.preprocessor.encode_words is None:
            raise InputError(f"Found tagged words in {source}, but the model is no token classifier. Give it texts.")
        return self.preprocessor.encode_words

    def image_encoder(self, source: str) -> ImageEncoder:
        if self.preprocessor is None or self.preprocessor.encode_images is None:
            encoder = PixelEncoder(self.signature, self.reading.images, source)
            self.guesses.tell(f"Reading images as {encoder}.")
            return encoder
        if self.reading.images != ImageOptions():
            raise InputError(
                "The model has its own image processor. "
                "Leave out --image-size, --resize, --mean, --std, --color and --layout."
            )
        return self.preprocessor.encode_images

    def choose_label(self, names: Collection[str], source: str) -> str | None:
        """Which of the named arrays holds the labels."""
        if self.label_column is None:
            taken = {spec.name for spec in self.signature.inputs}
            usual = (*LABEL_NAMES, "score") if self.embeds_text else LABEL_NAMES
            return next((name for name in names if name.lower() in usual and name not in taken), None)
        if self.label_column not in names:
            raise InputError(f"--label-column names {self.label_column!r}, but {source} has {listing(names)}.")
        return self.label_column

    def choose_inputs(self, names: Collection[str], source: str) -> dict[str, str]:
        """For each model input, which of the named arrays feeds it."""
        if not self.input_columns:
            return match_names(names, self.signature, source)
        wanted = [spec.name for spec in self.signature.inputs]
        if len(self.input_columns) != len(wanted) or any(name not in names for name in self.input_columns):
            raise InputError(
                f"--input-columns must name one array for each input ({listing(wanted)}), "
                f"but it names {listing(self.input_columns)}, and {source} has {listing(names)}."
            )
        chosen = wanted if set(self.input_columns) == set(wanted) else self.input_columns
        return dict(zip(wanted, chosen, strict=True))
