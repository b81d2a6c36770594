"""Each recipe's accuracy on the demo, over three seeds."""

from typing import Annotated

import typer

from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill_cli.options import Assignments
from fedfill_cli.terminal import show_table

# Each arm's recipe, and its changes to the demo's settings.
ARMS = {
    "fedavg": ("fedavg", []),
    "tuned-defaults": ("tuned", ["tuning.prior_smoothing=1", "tuning.average_decay=0.8"]),
    "tuned": ("tuned", []),
    "flick": ("flick", []),
}


def main(
    name: Annotated[str, typer.Argument(help="A folder name for these runs.")] = "demo",
    assignments: Assignments = None,
    arms: Annotated[list[str] | None, typer.Option("--arm", help="Only these.")] = None,
) -> None:
    rows = []
    with bench():
        for arm in arms or ARMS:
            recipe, changes = ARMS[arm]
            summaries = [
                train(
                    HOME / name / f"{arm}-{seed}",
                    ["demo", recipe],
                    [f"seed={seed}", *changes, *(assignments or ())],
                )
                for seed in SEEDS
            ]
            by_model, by_template = (
                sum(summary.get(key, 0) for summary in summaries)
                for key in ("prompts_by_model", "prompts_by_template")
            )
            rows.append(
                (
                    arm,
                    spread([summary["accuracy"] for summary in summaries]),
                    spread([summary["validation_accuracy"] for summary in summaries]),
                    ", ".join(str(summary["images_generated"]) for summary in summaries),
                    f"{by_model} of {by_model + by_template}",
                )
            )
    show_table(("recipe", "test", "validation", "images drawn", "prompts by the model"), rows)


if __name__ == "__main__":
    typer.run(main)
