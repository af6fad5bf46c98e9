"""Finds out whether all ranks make a call, or only some, as under `if rank == 0:`."""

from __future__ import annotations

import logging

import torch.distributed as dist

from featherweight.engine.backends.torch.ranks import board
from featherweight.engine.backends.torch.ranks.team import Team

FIRST_RANKS_PATIENCE = 30.0
"""Short, since the others may never come."""

_ALL, _SOME = b"all", b"some"

_logger = logging.getLogger("featherweight")


def roll_call(what: str, signature: str = "") -> Team | None:
    """All ranks, if each makes this call with the same signature. Every rank that came gets the same answer."""
    team = Team()
    store = dist.PrefixStore("featherweight/roll call", dist.group.WORLD.get_group_store())
    number = 0 if not store.check(["next"]) else int(store.get("next"))
    store.set(f"{number}/{team.rank}", f"{what}/{signature}")
    answers, verdict = [f"{number}/{rank}" for rank in range(team.size)], f"{number}/verdict"
    patience = board.PATIENCE if team.rank else FIRST_RANKS_PATIENCE
    board.wait_until(lambda: store.check(answers) or store.check([verdict]), patience)
    is_complete = store.check(answers)
    is_alike = is_complete and len(set(map(store.get, answers))) == 1
    # The first rank to decide decides for all, and none leaves before the next call has a number.
    store.compare_set("next", str(number) if number else "", str(number + 1))
    if store.compare_set(verdict, "", _ALL if is_alike else _SOME) == _ALL:
        return team
    if is_complete and team.rank and not store.get(answers[0]).decode().startswith(f"{what}/"):
        return roll_call(what, signature)  # the first rank is still at a call of its own
    if not is_complete:
        _logger.warning("Rank %d runs %s by itself, since not all ranks called it in time.", team.rank, what)
    return None
