"""Synthetic images on their way to a client."""

from collections.abc import Sequence

import torch

from fedfill.engine.inbox import Delivery
from fedfill.engine.run import Opened
from fedfill.runs.pool.bans import erased_images
from fedfill.runs.pool.members import labelled_pixels
from fedfill.runs.pool.samples import SampleKey


def pack(run: Opened, keys: Sequence[SampleKey]) -> Delivery:
    medium = run.classifier.blueprint.medium
    pixels, labels = labelled_pixels(run.folder, keys, run.data.classes, medium)
    ids = [key.id for key in keys]
    return Delivery(pixels=torch.from_numpy(pixels), labels=torch.from_numpy(labels), ids=ids)


def delivered(run: Opened) -> dict[str, dict[int, list[SampleKey]]]:
    """By client and round, the images that it was sent and may still use."""
    lives = run.ledger.advance(run.folder, run.folder.rounds_done()).lives
    erased = erased_images(run.folder)
    due: dict[str, dict[int, list[SampleKey]]] = {}
    for manifest in run.folder.manifests():
        for client, ids in manifest.pool.delivered.items():
            keys = [
                SampleKey(id=each, label=lives[each].label, round=lives[each].round)
                for each in ids
                if not lives[each].withdrawn and each not in erased
            ]
            if keys:
                due.setdefault(client, {})[manifest.round] = keys
    return due
