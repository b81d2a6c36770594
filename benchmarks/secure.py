"""What secure sums cost, and what an ε costs on the demo."""

from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill.runs.run_folder import RunFolder
from fedfill_cli.terminal import say

app = typer.Typer()
RESNET = ("model.image_size=64", "rounds=1", "training.epochs=1", "data.validation_fraction=0")
ONE_BY_ONE = "speed.batch_clients=1"
TEN_SITES = ("clients.count=10", "clients.per_round=10", "clients.partition=iid")


@app.command()
def accuracy(recipes: Annotated[list[str] | None, typer.Option("--recipe")] = None) -> None:
    """The demo, plain and secure. Clients train singly in both, so that only the sums differ."""
    with bench():
        for recipe in recipes or ("fedavg", "tuned", "best"):
            for switch in ((), ("secure",)):
                presets = ["demo", recipe, *switch]
                runs = [
                    train(_home(*presets, s), presets, [f"seed={s}", ONE_BY_ONE]) for s in SEEDS
                ]
                say(f"{' '.join(presets)}: {spread([each['accuracy'] for each in runs])}")


@app.command()
def cost(data: Path, repeats: int = 3) -> None:
    """A round of a ResNet-18 over ten clients, on DATA/pacs. Plain and secure take turns."""
    source = [f"data.train={data}/pacs/train.parquet", "data.test_fraction=0.02"]
    ratios = []
    with bench():
        for seed in range(repeats):
            both = []
            for secure in (False, True):
                changes = [*source, *RESNET, *TEN_SITES, f"seed={seed}", f"secure.enabled={secure}"]
                train(out := _home("resnet", secure, seed), ["images", "fedavg"], changes)
                both.append(RunFolder(out).manifest(1))
            plain, masked = both
            ratios.append(masked.seconds / plain.seconds)
            say(f"plain {plain.seconds:.1f} s, secure {masked.seconds:.1f} s")
    up, down = ([getattr(each, way) for each in both] for way in ("bytes_up", "bytes_down"))
    whole = (up[1] + down[1]) / (up[0] + down[0])
    say(f"Time: {median(ratios):.2f} times. Bytes: {whole:.2f} times, and up {up[1] / up[0]:.2f}.")


@app.command()
def private() -> None:
    """The demo at an ε of 4, beside its warm start and DP-SGD."""
    with bench():
        for recipe in ("best", "tuned"):
            presets = ["demo", recipe, "private", "secure"]
            runs = [train(_home(*presets, s), presets, [f"seed={s}"]) for s in SEEDS]
            say(f"{' '.join(presets)}: {spread([each['accuracy'] for each in runs])}")
            if warm := [
                each["warm_start"]["test_accuracy"] for each in runs if "warm_start" in each
            ]:
                say(f"Its warm start alone: {spread(warm)}")


def _home(*parts: object) -> Path:
    return HOME / "secure" / "-".join(map(str, parts))


if __name__ == "__main__":
    app()
