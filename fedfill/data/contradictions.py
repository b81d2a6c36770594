"""One picture under two labels. Either may be wrong, so it is neither learnt nor scored."""

import logging
from collections import defaultdict

import numpy as np
from numpy.typing import NDArray

from fedfill.base.errors import InputError, bullets
from fedfill.data.dataset import Samples
from fedfill.data.holdings import Held

CONTRADICTED = "are also there under another label"

logger = logging.getLogger(__name__)


def contradicted(*parts: Samples) -> list[NDArray[np.bool_]]:
    """Such rows of each part. They are named on the console, and nowhere else."""
    rows = [
        pair for part in parts for pair in zip(part.digests.tolist(), part.entries, strict=True)
    ]
    labels: dict[str, str] = {}
    odd = {
        digest for digest, entry in rows if labels.setdefault(digest, entry.label) != entry.label
    }
    copies: defaultdict[str, list[str]] = defaultdict(list)
    for digest, entry in rows:
        if digest in odd:
            copies[digest].append(f"{entry.name} ({entry.label})")
    marks = [np.array([each in odd for each in part.digests.tolist()], bool) for part in parts]
    named = bullets(sorted(" = ".join(names[:5]) for names in copies.values()))
    if any(len(mark) and mark.all() for mark in marks):
        raise InputError(f"Nothing is left to use, as each sample has two labels:{named}")
    if copies:
        logger.warning("These are the same under different labels, and are left out:%s", named)
    return marks


def uncontradicted(samples: Held) -> Held:
    return samples[~contradicted(samples)[0]]
