"""The one error that users are meant to see."""

import difflib
from collections.abc import Collection, Iterable, Sequence


class InputError(Exception):
    """Something that the user can mend. The message names the cause.

    Prefect stores the messages of errors raised inside a flow. Text that might quote a caption
    therefore goes in `detail`, which only the local console shows.
    """

    def __init__(self, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.detail = detail


def suggest(typed: str, valid: Iterable[str]) -> str:
    """A sentence that names the valid spelling nearest to what was typed."""
    nearest = difflib.get_close_matches(typed, list(valid), n=1, cutoff=0)
    return f"Did you mean {nearest[0]}?" if nearest else ""


def require_known(kind: str, name: str, valid: Collection[str]) -> None:
    if name not in valid:
        raise InputError(f"There is no {kind} {name}. {suggest(name, valid)}")


def bullets(items: Sequence[str], most: int = 50) -> str:
    lines = [*items[:most], *([f"and {len(items) - most} more"] if len(items) > most else [])]
    return "".join(f"\n  - {line}" for line in lines)


def missing_extra(what: str, extra: str) -> InputError:
    """fedfill is on no index, so its name is of no use to pip."""
    return InputError(f"{what} needs more packages. In fedfill's clone: pip install '.[{extra}]'")
