"""Classifying images by the names of the classes alone."""

import numpy as np
from numpy.typing import NDArray

from fedfill.base.progress import track
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Samples
from fedfill.modalities.image.decoding import glance
from fedfill.synthesis.scorer import BATCH_SIZE, ClipScorer


def zero_shot_labels(
    scorer: ClipScorer, template: str, classes: ClassMap, data: Samples
) -> NDArray[np.int64]:
    """Each image gets the class whose filled-in template is nearest to it."""
    texts = scorer.texts([template.replace("{subject}", classes.subject(n)) for n in classes.names])
    labels = []
    for start in track(range(0, len(data), BATCH_SIZE), "Scoring zero-shot"):
        images = [glance(entry.content) for entry in data.entries[start : start + BATCH_SIZE]]
        labels.append((scorer.images(images) @ texts.T).argmax(1))
    return np.concatenate(labels)
