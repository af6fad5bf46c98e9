"""Takes apart one item of a user's iterable: which part is the inputs, and which the label."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL.Image import Image

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays, TensorSpec
from featherweight.engine.data import fitting
from featherweight.engine.data.layout import in_model_layout
from featherweight.engine.data.readers.images import upright_rgb
from featherweight.engine.data.readers.request import Request
from featherweight.engine.data.readers.table import Table, text_columns
from featherweight.engine.data.whole import batch_axis, one_per_row


@dataclass(frozen=True)
class Item:
    inputs: Arrays | list[list[str]]
    """Checked arrays that start with the row axis, or one or two columns of text."""
    size: int
    batched: bool
    label: object
    place: str | None = None


def is_tensor(value: object) -> bool:
    return any(hasattr(value, name) for name in ("__array__", "asnumpy"))


def to_numpy(value: Any, source: str) -> np.ndarray:
    """Tensors are known by their methods, so that no framework is imported."""
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    elif hasattr(value, "asnumpy"):
        value = value.asnumpy()
    elif _is_list(value) and value and is_tensor(value[0]):
        value = [to_numpy(part, source) for part in value]
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"The rows of {source} differ in shape. Pad them, or yield them one at a time.") from error
    if not array.dtype.hasobject:
        return array
    if all(isinstance(x, str) for x in array.flat):
        return array.astype(str)
    # A data frame gives objects if it has both numbers and truth values.
    return np.array(array.tolist()) if all(isinstance(x, int | float) for x in array.flat) else array


def parse_item(item: object, request: Request, source: str) -> Item:
    inputs, label = _split(item, request)
    if isinstance(inputs, Mapping):
        if (key := request.choose_label([key for key in inputs if isinstance(key, str)], source)) is not None:
            label = inputs[key]
        inputs = _chosen({name: value for name, value in inputs.items() if name != key}, request, source)

    if _holds(inputs, Image):
        images = [upright_rgb(image) for image in (inputs if _is_list(inputs) else [inputs])]
        arrays = fitting.fit_encoded(request.image_encoder(source)(images), request.signature, source)
        return Item(arrays, len(images), _is_list(inputs), label)
    is_text = _holds(inputs, str) or (_is_list(inputs) and inputs and _holds(inputs[0], str))
    if is_text and not request.takes_strings:
        request.text_encoder(source)
        return _text_item(inputs, label, source)
    return _array_item(inputs, label, request, source)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _holds(value: Any, kind: type) -> bool:
    """Whether it is one such thing, or a batch of them."""
    return isinstance(value, kind) or (_is_list(value) and bool(value) and all(isinstance(x, kind) for x in value))


def _split(item: Any, request: Request) -> tuple[Any, object]:
    if not _is_list(item) or not item or _holds(item, Image):
        return item, None
    count, first = len(request.signature.inputs), item[0]
    if _holds(item, str):
        if len(item) == 2 and item[1].casefold() in (name.casefold() for name in request.class_names or ()):
            return first, item[1]
        return ([[first], [item[1]]] if isinstance(item, tuple) and len(item) == 2 else item), None
    if isinstance(first, int | float):  # one row, as a plain list of numbers
        return item, None
    if isinstance(first, Mapping | Image) or _holds(first, str) or _holds(first, Image):
        return (first if len(item) < 3 else item[:-1]), (item[-1] if len(item) > 1 else None)
    if len(item) == 2 and _is_list(first) and first and (is_tensor(first[0]) or _holds(first[0], str)):
        return first, item[1]
    if len(item) == count + 1:
        return (first if count == 1 else item[:-1]), item[-1]
    return (item[0], item[1]) if len(item) == 2 != count else (item, None)


def _chosen(values: dict[Any, Any], request: Request, source: str) -> Any:
    """A dict's inputs: by model input if they are arrays, else the image, the text or the pair of texts."""
    if not all(spec.name in values and not _holds(values[spec.name], Image) for spec in request.signature.inputs):
        wanted = [name for name in request.input_columns or values if name in values]
        if images := [values[name] for name in wanted if _holds(values[name], Image)]:
            return images[0]
        texts = {name: values[name] for name in wanted if _holds(values[name], str)}
        if texts and request.takes_text:
            columns = {name: [value] if isinstance(value, str) else list(value) for name, value in texts.items()}
            names = list(texts) if request.input_columns else text_columns(Table(source, columns, []), None)
            if len(names) == 1 and isinstance(texts[names[0]], str):
                return texts[names[0]]
            return [columns[name] for name in names]
    keys = {str(name): name for name in values}
    return {name: values[keys[key]] for name, key in request.choose_inputs(keys, source).items()}


def _text_item(inputs: Any, label: object, source: str) -> Item:
    if isinstance(inputs, str):
        return Item([[inputs]], 1, False, label)
    if not isinstance(inputs[0], str):
        columns = [list(column) for column in inputs]
    elif len(inputs) == 2 and label is not None and to_numpy(label, source).ndim == 0:
        columns = [[inputs[0]], [inputs[1]]]
    else:
        columns = [list(inputs)]
    if len(columns) > 2 or len(columns[0]) != len(columns[-1]):
        raise InputError(f"Expected a list of texts or two equally long lists, but {source} has other lists.")
    # A lone pair counts as a sample, so that its label is never taken for a placeholder.
    return Item(columns, len(columns[0]), len(columns[0]) > 1, label)


def _array_item(inputs: Any, label: object, request: Request, source: str) -> Item:
    specs = request.signature.inputs
    if isinstance(inputs, Mapping):
        values: Sequence[object] = [inputs[spec.name] for spec in specs]
    elif _is_list(inputs) and (len(specs) > 1 or (len(inputs) == 1 and is_tensor(inputs[0]))):
        values = inputs
    else:
        values = [inputs]
    if len(values) != len(specs):
        raise InputError(
            f"The model takes {len(specs)} inputs ({fitting.listing(specs)}), but {source} has {len(values)}. "
            "Yield a dict by input name."
        )
    arrays, wholes, batched = {}, {}, False
    for spec, value in zip(specs, values, strict=True):
        array, where = to_numpy(value, source), f"'{spec.name}' in {source}"
        if array.size or is_tensor(value):  # an empty list has no type of its own
            fitting.check_type(spec, array.dtype, where)
        if request.signature.takes_whole(spec):
            wholes[spec] = array if array.dtype.kind == "U" else fitting.convert(spec, array, where)
            continue
        if spec.shape and array.ndim == len(spec.shape) - 1:
            array = array[np.newaxis]
        elif not fitting.is_scalar(spec):
            array, batched = _without_inner_batch(spec, array), True
        array = in_model_layout(spec, array, request.reading.images.layout)
        fitting.check_shape(spec, array.shape, where)
        arrays[spec.name] = array if array.dtype.kind == "U" else fitting.convert(spec, array, where)
    counts = {name: len(array) for name, array in arrays.items() if array.ndim}
    if len(set(counts.values())) > 1:
        raise InputError(f"The inputs of {source} must have the same number of rows, but have {counts}.")
    size = max(counts.values(), default=1)
    for spec, array in wholes.items():
        axis = batch_axis(spec)
        if axis and array.ndim == len(spec.shape or ()) - 1 and not batched:
            array = np.expand_dims(array, axis)
        elif axis and not counts and array.ndim == len(spec.shape or ()):
            size, batched = array.shape[axis], True
        arrays[spec.name] = one_per_row(spec, array, size, f"'{spec.name}' in {source}")
    return Item({name: a if a.ndim else np.repeat(a, size) for name, a in arrays.items()}, size, batched, label)


def _without_inner_batch(spec: TensorSpec, array: np.ndarray) -> np.ndarray:
    """A loader that collates batches of one adds an axis."""
    return array[:, 0] if spec.shape and array.ndim == len(spec.shape) + 1 and array.shape[1] == 1 else array
