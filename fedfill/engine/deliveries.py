"""Synthetic images on their way to a client."""

from collections.abc import Collection, Sequence

import torch

from fedfill.engine.inbox import Delivery, digest_of_classes
from fedfill.engine.run import Due, Opened
from fedfill.runs.pool.bans import erased_images
from fedfill.runs.pool.members import labelled_pixels
from fedfill.runs.pool.samples import SampleKey


def pack(run: Opened, keys: Sequence[SampleKey]) -> Delivery:
    medium = run.classifier.blueprint.medium
    pixels, labels = labelled_pixels(run.folder, keys, run.data.classes, medium)
    return Delivery(
        pixels=torch.from_numpy(pixels),
        labels=torch.from_numpy(labels),
        ids=[key.id for key in keys],
        classes=digest_of_classes(run.data.classes.names),
    )


def delivered(run: Opened, returned: Collection[str] = ()) -> Due:
    """The images that clients were sent and may still use, or may use again."""
    lives = run.ledger.advance(run.folder, run.folder.rounds_done()).lives
    classes = {*run.data.classes.names}
    erased = erased_images(run.folder) | {n for n in lives if lives[n].label not in classes}
    due: Due = {}
    for manifest in run.folder.manifests():
        for client, ids in manifest.pool.delivered.items():
            keys = [
                SampleKey(id=each, label=lives[each].label, round=lives[each].round)
                for each in ids
                if (each in returned or not lives[each].withdrawn) and each not in erased
            ]
            if keys:
                due.setdefault(client, {})[manifest.round] = keys
    return due


def returning(run: Opened, returned: Collection[str]) -> Due:
    """The deliveries that held any of these images, which clients deleted when they were banned."""
    back = set(returned)
    return {
        client: {n: keys for n, keys in by_round.items() if any(key.id in back for key in keys)}
        for client, by_round in delivered(run, back).items()
    }
