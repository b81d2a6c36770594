"""Whether a run's sums are secure, and what its clients can then be asked."""

from collections.abc import Iterable, Mapping

from fedfill.engine.client import AnyOp, Reveals
from fedfill.engine.sums import terms

# What secure sums are there to hide.
SINGLE = (Reveals.WEIGHTS, Reveals.SUMS, Reveals.FEATURES, Reveals.TEXT)


def declared(operations: Iterable[AnyOp], secure: bool) -> dict[str, AnyOp]:
    return {op.name: op for op in operations if secure or not op.secure_only}


def is_hidden(op: AnyOp, secure: bool) -> bool:
    """Whether the server never gets the reply itself."""
    return bool(op.summed and (secure or op.summed.noised))


def in_the_clear(operations: Iterable[AnyOp]) -> Reveals | None:
    """What even a secure run would have to send by itself."""
    alone = (op for op in declared(operations, secure=True).values() if not op.summed)
    return next((what for op in alone for what in op.reveals if what in SINGLE), None)


def answered(allowed: Mapping[str, AnyOp], secure: bool) -> dict[str, AnyOp]:
    """As they are called."""
    hidden = [terms.as_term(op, secure) for op in allowed.values() if is_hidden(op, secure)]
    steps = terms.protocol(allowed) if secure else []
    return {**allowed, **{op.name: op for op in (*hidden, *steps)}}
