"""A client's side: count the classes."""

from typing import Self

import numpy as np
from pydantic import ValidationInfo, model_validator

from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.payload import Count, Empty, Payload
from fedfill_balanced import BalanceSettings


class Counts(Payload):
    by_class: list[Count] = []  # empty from a site that declines

    def __add__(self, other: Self) -> Self:
        given = [each.by_class for each in (self, other) if each.by_class]
        return self.but(by_class=[sum(column) for column in zip(*given, strict=True)])

    @model_validator(mode="after")
    def _fits(self, info: ValidationInfo) -> Self:
        classes = (info.context or {}).get("classes", len(self.by_class))
        if len(self.by_class) not in (0, classes) or 0 in self.by_class:
            raise ValueError("every class needs a count")
        return self


def count(client: Client, request: Empty) -> Counts:
    classes = len(client.classifier.blueprint.classes)
    held = np.bincount(client.data.train.labels, minlength=classes)
    return Counts(by_class=(held + client.settings.section(BalanceSettings).smoothing).tolist())


COUNT = ClientOp("count", count, Empty, Counts, reveals=(Reveals.COUNTS,), declined=Counts())
