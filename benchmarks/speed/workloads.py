"""The three workloads as fedfill's settings, and written out for the other runners to repeat."""

import json
from pathlib import Path

import numpy as np
import safetensors.torch

from fedfill.base.seeds import derive_seed
from fedfill.engine.loading import load
from fedfill.engine.rounds import draw_cohort
from fedfill.settings import Settings, resolve
from fedfill.training.classifier import evaluation_batch

# The peers hold nothing back, and keep no history.
PLAIN = ("device=cpu", "data.validation_fraction=0", "training.weight_decay=0")
LEAN = ("subflows=false", "history.enabled=false")
TINY = ("clients.partition=iid", "clients.count=500", "clients.per_round=100", "training.epochs=1")
PACS = ("model.image_size=96", "training.epochs=1", "training.batch_size=32")
WORKLOADS = {
    "A": ("cifar10", (*LEAN, "rounds=12")),
    "B": ("cifar10", (*LEAN, *TINY, "rounds=8")),
    "C": ("pacs", (*PACS, "rounds=3")),
}


def settings_of(name: str, data: Path) -> Settings:
    task, own = WORKLOADS[name]
    files = [f"data.{split}={data.resolve() / task / split}.parquet" for split in ("train", "test")]
    return resolve([task, "fedavg"], None, [*PLAIN, *files, *own])


def write_work(settings: Settings, folder: Path) -> None:
    """Pixels, cohorts, first weights and the seeds of the batches, all as fedfill has them."""
    run = load(settings)
    names, test, blueprint = list(run.data.clients), run.data.test, run.classifier.blueprint
    assert test is not None
    own = [run.data.clients[name].train for name in names]
    np.save(folder / "pixels.npy", np.concatenate([each.pixels for each in (*own, test)]))
    np.save(folder / "labels.npy", np.concatenate([each.labels for each in (*own, test)]))
    safetensors.torch.save_file(run.classifier.weights(), folder / "initial.safetensors")
    rounds = [
        [
            (names.index(name), derive_seed(settings.seed, number, name, "training"))
            for name in draw_cohort(names, settings, number)
        ]
        for number in range(1, settings.rounds + 1)
    ]
    plan = {
        "starts": np.cumsum([0, *map(len, own)]).tolist(),
        "rounds": rounds,
        "test_batch": evaluation_batch(test.pixels),
        "classes": len(blueprint.classes),
        **blueprint.model_dump(include={"architecture", "mean", "std"}),
        **settings.training.model_dump(
            include={"epochs", "batch_size", "learning_rate", "momentum"}
        ),
    }
    (folder / "plan.json").write_text(json.dumps(plan))
