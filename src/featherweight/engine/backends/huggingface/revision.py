"""Tells one version of a Hugging Face model from another, without exporting it."""

from __future__ import annotations

from pathlib import Path

from featherweight.engine.core.files import file_hash
from featherweight.engine.core.plain import digest_of


def revision_of(source: str) -> str | None:
    """Of an id, the commit that opening it has just fetched. Of a folder, a hash of what an export reads."""
    if (folder := Path(source)).is_dir():
        # A sentence encoder keeps its later modules in folders such as 1_Pooling.
        found = (*folder.iterdir(), *folder.glob("[0-9]*_*/*"))
        files = (file for file in found if file.suffix in (".json", ".safetensors"))
        return digest_of({file.relative_to(folder).as_posix(): file_hash(file) for file in files})
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(source, "config.json")
    return f"{source}@{Path(config).parent.name}" if isinstance(config, str) else None
