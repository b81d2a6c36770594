"""Picking the test samples that a final model gets most wrong, for the private report."""

import io
from itertools import compress

import numpy as np
import torch
from PIL import Image

from fedfill.data.dataset import Dataset
from fedfill.data.entry import Entry
from fedfill.data.labels import agree, members
from fedfill.data.pixel_view import Pixels, Rows
from fedfill.runs.mistakes import MISTAKES_FILE, Mistake, Mistakes
from fedfill.runs.run_folder import RunFolder
from fedfill.training.classifier import Classifier
from fedfill.training.evidence import lowest

MOST_SHOWN, MOST_OF_A_CLASS = 24, 8
SIDE = 160  # pixels


def keep_mistakes(
    folder: RunFolder, model: Classifier, logits: torch.Tensor, test: Dataset
) -> None:
    if folder.s3:
        return  # a real picture must not leave this machine
    objective, classes = model.objective, model.blueprint.classes
    losses = objective.loss(logits.double(), torch.from_numpy(test.labels), reduction="none")
    answers, order = objective.predict(logits), losses.argsort(descending=True, stable=True).numpy()
    truth, said = members(test.labels, len(classes)), members(answers, len(classes))

    def shown(rows: Rows) -> list[Mistake]:
        return [
            Mistake(
                name=_name(test.entries[row]),
                truth=list(compress(classes, truth[row])),
                answer=list(compress(classes, said[row])),
                score=float((-losses[row]).exp()),
                picture=_jpeg(pixels),
            )
            for row, pixels in zip(rows, test.pixels[rows], strict=True)
        ]

    tally, wrong = objective.count(logits, test.labels), ~agree(answers, test.labels)
    worst = lowest(dict(zip(classes, zip(tally.right, tally.seen, strict=True), strict=True)))
    missed = (truth & ~said)[:, classes.index(worst) if worst else 0]
    found = Mistakes(
        run=folder.record().id,
        rounds=folder.rounds_done(),
        worst=shown(order[wrong[order]][:MOST_SHOWN]),
        of_worst_class=shown(order[missed[order]][:MOST_OF_A_CLASS]),
    )
    folder.save(MISTAKES_FILE, found)


def _name(entry: Entry) -> str:
    """A patient's folder or file may bear their name, which no run folder holds."""
    return "" if entry.group else entry.name.encode(errors="replace").decode()


def _jpeg(pixels: Pixels) -> bytes:
    """One channel is a spectrogram, whose time goes to the right."""
    picture = Image.fromarray(pixels if pixels.shape[2] == 3 else np.rot90(pixels[..., 0]))
    picture.thumbnail((SIDE, SIDE))
    picture.save(stream := io.BytesIO(), "JPEG", quality=85)
    return stream.getvalue()
