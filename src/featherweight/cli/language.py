"""The options that only language models have."""

from __future__ import annotations

from typing import Annotated, Any

import typer


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Language models")


Weights = Annotated[
    str | None,
    _option(
        "A,B", "The types that a layer may have: int4, uint4, nf4, int8, uint8, float. [default: uint4,int8,float]"
    ),
]
GroupSize = Annotated[str | None, _option("A,B", "How many weights may share a scale, 16 to 256. [default: 32,64,128]")]
Algorithm = Annotated[str | None, _option("A,B", "rtn or gptq, with or without awq. [default: awq,gptq]")]
Context = Annotated[int | None, _option("N", "The tokens in a window of text. [default: 1024, or the model's limit]")]
Activations = Annotated[
    str | None, _option("TYPE", "int8, or float: slower, but the same tokens with and without a cache. [default: int8]")
]
