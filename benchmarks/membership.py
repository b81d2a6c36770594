"""Attacks on our own models: is an image among those that a model was trained on?

`attack` is the loss test of Yeom et al. (2018). `canaries` is the audit in one run of Steinke, Nasr
and Jagielski (2023): the ε that it proves must stay below the one that we claim.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import typer
from numpy.typing import NDArray
from PIL import Image
from scipy.special import logit
from scipy.stats import beta
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy

from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill.data.entry import Entry
from fedfill.data.parquet import write_parquet
from fedfill.data.sources import list_entries
from fedfill.engine.loading import load
from fedfill.engine.models import load_model
from fedfill.modalities.image.digits import handwritten_digits
from fedfill.modalities.registry import IMAGE
from fedfill.settings import resolve
from fedfill_cli.terminal import say

app = typer.Typer()
FOUR = ("clients.partition=iid", "clients.count=4", "clients.per_round=4")
ALL_TRAINED = (*FOUR, "clients.within_domains=false", "data.validation_fraction=0")
GUESSED = 0.1  # share of the canaries at each end of the ranking
CONFIDENCE = 0.95
# The two mechanisms, on the demo's network, with no synthetic data.
MECHANISMS = {
    "noised sums": ("best-real", ()),
    "DP-SGD": ("fedavg", ("rounds=10", "training.epochs=5", "training.learning_rate=0.1")),
}


def losses(
    name: str,
    presets: Sequence[str],
    changes: Sequence[str],
    kept: list[Entry],
    doubtful: list[Entry],
    seed: int,
) -> tuple[NDArray[np.bool_], NDArray[np.float32], float]:
    """Train with a coin's toss of the doubtful. Returns who was in, each one's loss, and the
    accuracy on those that were not."""
    is_in = np.random.default_rng(seed).random(len(doubtful)) < 0.5
    (home := HOME / "membership" / f"{name}-{seed}").mkdir(parents=True, exist_ok=True)
    members, others = (
        [e for e, own in zip(doubtful, is_in, strict=True) if own == s] for s in (1, 0)
    )
    for part, entries in (("in", members), ("out", others), ("train", kept + members)):
        write_parquet(entries, home / f"{part}.parquet", IMAGE)
    given = [*changes, *ALL_TRAINED, f"seed={seed}", f"data.test={home}/out.parquet"]
    summary = train(home / "run", presets, [*given, f"data.train={home}/train.parquet"])
    model, found = load_model(home / "run", torch.device("cpu")), []
    for part, other in (("in", "out"), ("out", "in")):
        sources = [f"data.test={home}/{part}.parquet", f"data.train={home}/{other}.parquet"]
        data = load(resolve(presets, assignments=[*given, *sources])).data.test
        assert data
        logits = replace(model, caches=bool(model.backbone)).logits(data.pixels)
        found.append(cross_entropy(logits, torch.from_numpy(data.labels), reduction="none").numpy())
    membership = np.repeat([True, False], [len(each) for each in found])
    return membership, np.concatenate(found), summary["accuracy"]


@app.command()
def attack(data: Path) -> None:
    """On DATA/office-caltech, half of which is trained on."""
    entries = list_entries(str(data / "office-caltech/train.parquet"), IMAGE)
    with bench():
        for epsilon in ("null", 4, 1):
            changes, presets = (
                [f"privacy.weights_epsilon={epsilon}"],
                ["images", "frozen", "secure"],
            )
            runs = [losses(f"attack-{epsilon}", presets, changes, [], entries, s) for s in SEEDS]
            areas = [roc_auc_score(is_in, -loss) for is_in, loss, _ in runs]
            say(f"ε = {epsilon}: AUROC {spread(areas)}; accuracy {spread([a for *_, a in runs])}")


@app.command()
def canaries(epsilon: float = 1, count: int = 600) -> None:
    """Pictures of noise with labels at random, among a few of the demo's digits."""
    digits = handwritten_digits()[::25]
    planted = _noise_pictures(digits, count)
    with bench():
        for mechanism, (recipe, changes) in MECHANISMS.items():
            for noised in (True, False):
                name, given = f"{recipe}-{noised}", [*changes, f"privacy.weights_epsilon={epsilon}"]
                with ExitStack() if noised else _without_noise():
                    runs = [
                        losses(name, ["demo", recipe, "secure"], given, digits, planted, s)
                        for s in SEEDS
                    ]
                bounds = [proven_epsilon(is_in, loss) for is_in, loss, _ in runs]
                verdict = "holds" if max(bounds) <= epsilon else "FAILS"
                shown = ", ".join(f"{each:.2f}" for each in bounds)
                say(f"{mechanism}{'' if noised else ', noise taken out'}: ε ≥ {shown}; {verdict}")


def proven_epsilon(is_in: NDArray[np.bool_], loss: NDArray[np.float32]) -> float:
    """Under ε, right guesses are no likelier than tosses of a coin with those odds. δ is left out,
    which can only raise the bound."""
    order, each = np.argsort(loss), round(GUESSED * len(loss))
    right = int(is_in[order[:each]].sum() + (~is_in[order[-each:]]).sum())
    return max(0, logit(beta.ppf(1 - CONFIDENCE, max(1, right), 2 * each - right + 1)))


@contextmanager
def _without_noise() -> Iterator[None]:
    """The books and the clipping stay as they are."""
    with (
        patch("fedfill.runs.privacy.noise.discrete_gaussian", lambda n, _: np.zeros(n, np.int64)),
        patch("fedfill.training.private_descent._noise", lambda like, *_: torch.zeros_like(like)),
    ):
        yield


def _noise_pictures(like: list[Entry], count: int) -> list[Entry]:
    random, pictures = np.random.default_rng(0), []
    for place in range(count):
        coarse = Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8))
        coarse.resize((32, 32), Image.Resampling.NEAREST).save(content := BytesIO(), "PNG")
        model = like[random.integers(len(like))]
        pictures.append(Entry(f"canary {place}", content.getvalue(), model.label, model.domain))
    return pictures


if __name__ == "__main__":
    app()
