"""The mean loss of a client's real samples while it trained on them, and the round's from those."""

from collections.abc import Iterable
from statistics import fmean
from typing import Annotated

import torch
from pydantic import Field

from fedfill.engine.client import Client

MOST_LOSS = 1000.0  # a higher one would say no more, and could overflow a secure sum

Loss = Annotated[float, Field(ge=0, le=MOST_LOSS)]


def told(client: Client, loss: torch.Tensor) -> float | None:
    """It is a score, and so leaves only a client that tells its own."""
    may_tell = client.limits.scores and len(client.data.train) >= client.limits.least_count
    return min(float(loss), MOST_LOSS) if may_tell and loss >= 0 else None


def pooled(losses: Iterable[tuple[float | None, int]]) -> float | None:
    """From each client's loss and count."""
    known = [(loss, count) for loss, count in losses if loss is not None]
    return fmean(*zip(*known, strict=True)) if known else None
