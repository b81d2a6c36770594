"""A plug-in: a client's own head for the frozen backbone, and its marker."""

from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from fedfill.data.dataset import Dataset
from fedfill.engine.payload import Counted, Tensors
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.training.aggregation import find_fault
from fedfill.training.batches import shuffled_batches
from fedfill.training.classifier import Classifier, Weights
from fedfill.training.loop import fit

ROWS = "rows"  # a marker's one tensor


class PlugIn(Counted):
    """As it is sent and stored. No label, and no statistic of the clean features, is in it."""

    head: Tensors = {}
    marker: Tensors = {}
    noise: Annotated[float, Field(ge=0, le=1e6)] = 0  # of the marker

    @classmethod
    def of(cls, head: Weights, marker: Marker, count: int) -> Self:
        return cls(head=head, marker={ROWS: marker.rows}, noise=marker.noise, count=count)

    @classmethod
    def train(cls, backbone: Classifier, data: Dataset, settings: HpflSettings, seed: int) -> Self:
        features, labels = backbone.features(data.pixels), torch.from_numpy(data.labels)
        head = {name: tensor.requires_grad_() for name, tensor in backbone.linear_head().items()}
        random, size, loss = (
            np.random.default_rng(seed),
            settings.batch_size,
            backbone.objective.loss,
        )
        epochs = (shuffled_batches(len(data), size, random) for _ in range(settings.epochs))
        fit(
            torch.optim.SGD(
                head.values(), settings.learning_rate, weight_decay=settings.weight_decay
            ),
            (rows for batches in epochs for rows in batches),
            lambda rows: loss(logits_of(head, features[rows]), labels[rows]),
        )
        marker = Marker.of(features, settings.noise, settings.marker_rows, seed + 1)
        return cls.of({name: tensor.detach() for name, tensor in head.items()}, marker, len(data))


def logits_of(head: Weights, features: torch.Tensor) -> torch.Tensor:
    return functional.linear(features, head["weight"], head.get("bias"))


def marker_fault(marker: Tensors, global_head: Weights, most_rows: int) -> str | None:
    """Why the features that a client sent cannot be used, if they cannot."""
    rows = marker[ROWS] if marker.keys() == {ROWS} else torch.empty(0)
    if rows.ndim != 2 or not 1 <= len(rows) <= most_rows:
        return f"its marker does not have 1 to {most_rows} rows"
    expected = {"marker": torch.empty(len(rows), global_head["weight"].shape[1])}
    return find_fault({"marker": rows**4}, expected)  # CKA takes them to that power
