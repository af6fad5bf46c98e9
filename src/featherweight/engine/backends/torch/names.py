"""Layer names, which users may write as they see them on a wrapper of their module."""

from __future__ import annotations

import re

from torch import nn

# What DataParallel, DistributedDataParallel and torch.compile put before a model's own names.
_WRAPPERS = "module", "_orig_mod"


def without_wrappers(root: nn.Module, name: str, *, anchor: str = "") -> str:
    """Of a name or a regular expression. `anchor` takes the place of a prefix that was there.

    A word that the model itself has among its names is no prefix.
    """
    own = {part for path, _ in root.named_modules() for part in path.split(".")}
    words = [word for word in _WRAPPERS if word not in own]
    found = re.match(rf"\^?(?:(?:{'|'.join(words)})(?:\\\.|\.(?![*+])|(?=\.[*+])))+", name) if words else None
    return anchor + name[found.end() :] if found else name
