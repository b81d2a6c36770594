"""Runs the workloads with each runner in turn, and prints what they took."""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from safetensors.torch import load_file

from benchmarks.runs import HOME
from benchmarks.speed import embedding, growth
from benchmarks.speed.runners import CORES, Trial, run_fedfill, run_other
from benchmarks.speed.workloads import WORKLOADS, settings_of, write_work
from fedfill.base.allocator import keep_freed_memory
from fedfill.settings import dump_yaml
from fedfill_cli.terminal import set_up, show_table

# Each runner's processes. pfl has two forms, and its better one counts.
RUNNERS = {
    "fedfill": 1,
    "fedfill, with tasks": 1,
    "pfl": CORES,
    "pfl, one process": 1,
    "flower": 1,
    "bare": 1,
}
# Work that is no training: what its seconds are of, and the function that gives them by runner.
OTHER_WORK = {
    "embedding": ("an image", embedding.of_thumbnails),
    "camera": ("an image", embedding.of_camera_files),
    "rounds": ("a round", growth.by_round),
    "sites": ("a site and round", growth.by_sites),
}
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
HEADER = ("", "start-up s", "steady s (range)", "peak MiB", "accuracy", "weights off by")


def measure(name: str, options: argparse.Namespace, home: Path) -> dict[str, list[Trial]]:
    settings, trials = settings_of(name, options.data), defaultdict(list)
    write_work(settings, home)
    (home / "params.yaml").write_text(dump_yaml(settings.model_dump(mode="json")))
    runners = options.runner or list(RUNNERS)
    for repeat in range(options.repeats):
        # The order turns, so that no runner always follows the same one.
        for runner in runners[repeat:] + runners[:repeat]:
            (out := home / f"{runner}-{repeat}").mkdir()
            if runner.startswith("fedfill"):
                trial = run_fedfill(
                    home / "params.yaml", out, *["--set=tasks=true"] * ("," in runner)
                )
                shutil.rmtree(out / "run/history", ignore_errors=True)
            else:
                trial = run_other(
                    runner.partition(",")[0], RUNNERS[runner], home, out, options.peers
                )
            trials[runner].append(trial)
            print(f"{name}, {runner}: {trial.steady:.3f} s a round", flush=True)
    return trials


def distance(trial: Trial, reference: Trial, initial: Path) -> float:
    """Between two runs' parameters, as a share of how far the reference's have moved."""
    own, other, first = map(load_file, (trial.weights, reference.weights, initial))
    names = [name for name in first if not name.endswith(STATISTICS)]
    apart, moved = (
        sum(float((w[n] - other[n]).square().sum()) for n in names) for w in (own, first)
    )
    return (apart / moved) ** 0.5


def row(runner: str, trials: list[Trial], off_by: float) -> tuple[str, ...]:
    steady = [each.steady for each in trials]
    return (
        runner,
        f"{median(each.start_up for each in trials):.1f}",
        f"{median(steady):.3f} ({min(steady):.3f} to {max(steady):.3f})",
        f"{median(each.peak for each in trials) / 2**20:,.0f}",
        f"{trials[0].accuracy:.1%}",
        f"{off_by:.2%}",
    )


def train(name: str, options: argparse.Namespace) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory() as home:
        trials = measure(name, options, Path(home))
        reference = trials.get("bare", next(iter(trials.values())))[0]
        first = Path(home) / "initial.safetensors"
        show_table(
            HEADER, (row(r, own, distance(own[0], reference, first)) for r, own in trials.items())
        )
    return {runner: [each.steady for each in own] for runner, own in trials.items()}


def time_other(name: str, options: argparse.Namespace) -> dict[str, list[float]]:
    unit, work = OTHER_WORK[name]
    print(f"Timing {name}.", flush=True)
    seconds = work(options.data, options.repeats)
    show_table(
        (name, f"ms {unit} (range)"),
        (
            (runner, f"{1000 * median(own):.1f} ({1000 * min(own):.1f} to {1000 * max(own):.1f})")
            for runner, own in seconds.items()
        ),
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds cifar10/ and pacs/, as Parquet")
    parser.add_argument("out", type=Path, help="for the median steady seconds, as JSON")
    parser.add_argument("--workload", action="append", choices=[*WORKLOADS, *OTHER_WORK])
    parser.add_argument("--runner", action="append", choices=RUNNERS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=HOME / "peers", help="for their environments")
    options, medians = parser.parse_args(), {}
    keep_freed_memory()
    set_up()
    for name in options.workload or [*WORKLOADS, *OTHER_WORK]:
        best: dict[str, float] = {}
        for runner, own in (train if name in WORKLOADS else time_other)(name, options).items():
            family = runner.removesuffix(", one process")
            best[family] = min(median(own), best.get(family, median(own)))
        medians[name] = {runner: seconds for runner, seconds in best.items() if "," not in runner}
        options.out.write_text(json.dumps(medians, indent=1))


main()
