"""The errors that a user is meant to read."""


class FeatherweightError(Exception):
    """A failure whose message says what happened and what to do; shown without a traceback."""


class InputError(FeatherweightError, ValueError):
    """A model, data set or option that cannot be used. The message gives what was expected and what was found."""


class RuntimeFailure(FeatherweightError):
    """A runtime could not load or run a model."""


class RuntimeCrash(RuntimeFailure):
    """A runtime took its process down with it."""


class DiskFull(FeatherweightError):
    """The output folder or the temporary folder has no room left."""


class OrderError(FeatherweightError, RuntimeError):
    """A call that came too early or too late. The message names the call to make."""


def require_version(what: str, found: object, known: int) -> None:
    if found != known:
        raise InputError(f"{what} has version {found}; this release reads {known}. Upgrade featherweight.")
