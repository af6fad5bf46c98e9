"""One call of `fit` on all ranks: the first runs the search, and all evaluate and train when it says so.

Searches of their own would part ways, since they go by timings and by each rank's rows.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from featherweight.engine.backends.torch.ranks import world_size
from featherweight.engine.backends.torch.ranks.writing import share
from featherweight.engine.core.errors import FeatherweightError
from featherweight.engine.core.files import Scratch

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.ranks.team import Team

Wrapper = TypeVar("Wrapper")


@dataclass(frozen=True)
class _Parcel:
    """A model's files by name, the main one first. The ranks need not share a disk."""

    files: dict[str, bytes]

    def unpack(self, folder: Path) -> Path:
        for name, content in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder / next(iter(self.files))


def ranks_in(what: str, signature: Callable[[], str] = str) -> Team | None:
    """All of them, if there are several and each makes this call with the same signature."""
    if world_size() < 2:
        return None
    from featherweight.engine.backends.torch.ranks.roll_call import roll_call

    return roll_call(what, signature())


class Crew:
    """Without a team it only calls what it is given. `files_of` lists the files of the model at a path."""

    def __init__(self, team: Team | None = None, files_of: Callable[[Path], Sequence[Path]] = lambda x: [x]) -> None:
        self.team, self._files_of = team, files_of
        self._board = team.board if team else None
        self._functions: list[Callable[..., Any]] = []

    @property
    def follows(self) -> bool:
        return bool(self.team and self.team.rank)

    def shared(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Called on the first rank, it runs on all. Every rank shares the same functions before `run`, in order."""
        index = len(self._functions)
        self._functions.append(function)

        def call(*arguments: Any) -> Any:
            self._order(index, arguments)
            return function(*arguments)

        return call if self.team else function

    def run(
        self,
        search: Callable[[], Wrapper | None],
        save: Callable[[Wrapper], Path],
        load: Callable[[Path], Wrapper],
        details: Sequence[str] = ("report",),
    ) -> Wrapper | None:
        """Every rank gets the first one's result, with those of its attributes."""
        if self._board is None:
            return search()
        result: Any = self._follow(load) if self.follows else self._lead(search, save, details)
        if result is not None:
            share(getattr(result, "unwrapped", result), self._board)
        return result

    def _lead(self, search: Callable[[], Any], save: Callable[[Any], Path], details: Sequence[str]) -> Any:
        assert self._board
        try:
            result = search()
            outcome = () if result is None else (save(result), {name: getattr(result, name) for name in details})
        except BaseException as error:
            self._board.announce(str(error) or repr(error))
            raise
        self._order(None, outcome)
        return result

    def _follow(self, load: Callable[[Path], Any]) -> Any:
        assert self.team and self._board
        while not (failure := self._board.announce()):
            index, arguments = self.team.from_first(None)
            with closing(Scratch()) as scratch:
                folder = scratch.path
                arguments = [x.unpack(folder) if isinstance(x, _Parcel) else x for x in arguments]
                if index is not None:
                    self._functions[index](*arguments)
                    continue
                result = load(arguments[0]) if arguments else None
            for name, value in arguments[1].items() if arguments else ():
                setattr(result, name, value)
            return result
        raise FeatherweightError(f"fit failed on rank 0: {failure}")

    def _order(self, index: int | None, arguments: Sequence[Any]) -> None:
        assert self.team and self._board
        packed = [self._parcel(x) if isinstance(x, Path) else x for x in arguments]
        self._board.announce()
        self.team.from_first((index, packed))

    def _parcel(self, path: Path) -> _Parcel:
        return _Parcel({os.path.relpath(file, path.parent): file.read_bytes() for file in self._files_of(path)})
