"""The one error that users are meant to see."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from os import PathLike


class InputError(ValueError):
    """A file, setting or argument is wrong. The message is one line and names it."""


def unknown(kind: str, name: object, known: Collection[str]) -> InputError:
    """The error for a name that is not among the `known` ones."""
    close = get_close_matches(str(name), known, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"known: {', '.join(known) or 'none'}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[None]:
    """Blame `path`, in one line, for whatever goes wrong while it is parsed."""
    try:
        yield
    except Exception as error:
        reason = " ".join(str(error).split())[:300]
        if not isinstance(error, InputError):
            reason = f"cannot be read ({type(error).__name__}: {reason})"
        elif reason.startswith(str(path)):
            raise
        raise InputError(f"{path}: {reason}") from error
