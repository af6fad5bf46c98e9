"""The numbers of a detector's class names."""

from __future__ import annotations

import os
from pathlib import Path

import yaml

from featherweight.config import checks

# The categories of the COCO data set, from 1. A dash is a number that it does not use.
_COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,-,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,-,backpack,umbrella,-,-,handbag,tie,suitcase,"
    "frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,-,"
    "wine glass,cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,-,dining table,-,-,toilet,-,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,"
    "toaster,sink,refrigerator,-,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)


def class_numbers(anno_path: str | os.PathLike[str] | None) -> dict[str, int]:
    """Those in a YAML file, or else COCO's."""
    if not anno_path:
        return {name: number for number, name in enumerate(_COCO.split(","), 1) if name != "-"}
    wanted = "a YAML file with lines such as 'person: 1'"
    if not isinstance(anno_path, str | os.PathLike) or not Path(anno_path).is_file():
        raise checks.expected("anno_path", wanted, anno_path)
    try:
        numbers = yaml.safe_load(Path(anno_path).read_bytes())
    except yaml.YAMLError as error:
        raise checks.ArgumentError(f"Expected anno_path to be {wanted}, but {anno_path} is not: {error}") from error
    if not isinstance(numbers, dict):
        raise checks.expected("anno_path", wanted, numbers)
    return {str(name): checks.whole(0)(f"{name!r} in anno_path", number) for name, number in numbers.items()}
