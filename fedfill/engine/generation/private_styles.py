"""A client's styles with pure ε-differential privacy, by OpenDP's Laplace mechanism.

One image of every patient votes for one style, by a public model that sees that image alone. So no
choice of samples can leak, and adding or removing a patient changes one count by one.
"""

import hashlib
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fedfill.base.progress import track
from fedfill.data.entry import Entry
from fedfill.modalities.image.decoding import glance
from fedfill.runs.privacy.budget import Expense, PrivacyBudget, Release
from fedfill.runs.privacy.noise import opendp
from fedfill.synthesis.scorer import BATCH_SIZE, ClipScorer

FALSE_STYLE_CHANCE = 0.05  # that noise alone lifts any absent style over the threshold
ROUNDING = 1e-9

_voting = threading.Lock()  # simulated clients share the scorer, and its tokenizer cannot be


def private_styles(
    budget: PrivacyBudget,
    styles: Sequence[str],
    model: str,
    vote: Callable[[], list[int]],
    epsilon: float,
) -> list[str]:
    """The commonest styles first. The histogram is released once, with all the budget left."""
    digest = hashlib.sha256(repr((model, *styles)).encode()).hexdigest()[:16]
    releases = [each for each in budget.releases() if each.styles == digest]
    if (left := epsilon - epsilon_spent(budget)) > 0.01:
        scale = (1 + ROUNDING) / left
        releases.append(Release(digest, scale, _laplace(scale)(vote())))
        budget.add(Expense(release=releases[-1]))
    if not releases:
        return []
    best = min(releases, key=lambda release: release.scale)
    threshold = best.scale * math.log(len(styles) / (2 * FALSE_STYLE_CHANCE))
    order = np.argsort(np.negative(best.counts), kind="stable")
    return [styles[place] for place in order if best.counts[place] > threshold]


def epsilon_spent(budget: PrivacyBudget) -> float:
    mechanisms = [_laplace(release.scale) for release in budget.releases()]
    return float(opendp().c.make_composition(mechanisms).map(1)) if mechanisms else 0.0


def votes(scorer: ClipScorer, styles: Sequence[str], entries: Sequence[Entry]) -> list[int]:
    counts = np.zeros(len(styles), np.int64)
    with _voting:
        texts = scorer.texts(styles)
        for start in track(range(0, len(entries), BATCH_SIZE), "Sorting images into styles"):
            images = [glance(entry.content) for entry in entries[start : start + BATCH_SIZE]]
            np.add.at(counts, (scorer.images(images) @ texts.T).argmax(1), 1)
    return counts.tolist()


def _laplace(scale: float) -> Any:
    """On integers, with exact sampling from the system's secure randomness."""
    dp = opendp()
    return dp.m.make_laplace(dp.vector_domain(dp.atom_domain(T=int)), dp.l1_distance(T=int), scale)
