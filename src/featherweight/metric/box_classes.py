"""The numbers of a detector's class names."""

from __future__ import annotations

import os
import re
from pathlib import Path

import yaml

from featherweight.config import checks
from featherweight.engine.data.readers.bounded_yaml import BoundedLoader, yaml_text

# The categories of the COCO data set, from 1. A dash is a number that it does not use.
_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,-,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,-,backpack,umbrella,-,-,handbag,tie,suitcase,"
    "frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,-,"
    "wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,-,dining table,-,-,toilet,-,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,"
    "toaster,sink,refrigerator,-,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
_WHOLE = re.compile(r"\d{1,9}(\.0*)?")


def class_numbers(anno_path: str | os.PathLike[str] | None) -> dict[str, int]:
    """Those in a YAML file, or else COCO's."""
    if not anno_path:
        return {name: number for number, name in enumerate(_COCO.split(","), 1) if name != "-"}
    wanted = "a YAML file with lines such as 'person: 1'"
    if not isinstance(anno_path, str | os.PathLike) or not Path(anno_path).is_file():
        raise checks.expected("anno_path", wanted, anno_path)
    try:
        nodes = BoundedLoader(yaml_text(Path(anno_path)), str(anno_path)).documents()
    except yaml.YAMLError as error:
        raise checks.ArgumentError(f"Expected anno_path to be {wanted}, but {anno_path} is not: {error}") from error
    if len(nodes) != 1 or not isinstance(nodes[0], yaml.MappingNode):
        raise checks.expected("anno_path", wanted, str(anno_path))
    # As they were typed: to YAML, the name `no` is false and the number 010 is 8.
    numbers: dict[str, int] = {}
    for name, number in nodes[0].value:
        is_entry = all(isinstance(x.value, str) for x in (name, number)) and _WHOLE.fullmatch(number.value)
        if not is_entry or name.value in numbers:
            raise checks.ArgumentError(
                f"Expected anno_path to be {wanted}, but line {name.start_mark.line + 1} of {anno_path} "
                f"{'repeats a name' if is_entry else 'has no name and whole number of 0 or more'}."
            )
        numbers[name.value] = int(float(number.value))
    return numbers
