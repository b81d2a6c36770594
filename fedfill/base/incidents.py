"""Faults that a run got over. Each is logged now, and named in the next round's manifest."""

import logging
from collections import deque

MOST_KEPT = 200  # a site reports them too, and writes no manifest

logger = logging.getLogger(__name__)
_unrecorded: deque[str] = deque(maxlen=MOST_KEPT)


def report(sentence: str) -> None:
    if sentence not in _unrecorded:
        _unrecorded.append(sentence)
        logger.warning(sentence)


def collect() -> list[str]:
    """Those reported since the last call."""
    return [_unrecorded.popleft() for _ in range(len(_unrecorded))]
