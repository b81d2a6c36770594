"""Flick's part of a manifest."""

from pydantic import BaseModel


class Decision(BaseModel):
    accuracies: dict[str, list[float | None]] = {}  # of each client's model on the pool, by class
    weak: dict[str, list[str]] = {}  # by class, the clients that need images of it


class Decided(BaseModel):
    decision: Decision = Decision()
