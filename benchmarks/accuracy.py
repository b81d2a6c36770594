"""Each recipe's accuracy on the demo, over three seeds."""

from typing import Annotated

import typer

from benchmarks.runs import HOME, SEEDS, bench, spread, train
from fedfill_cli.options import Assignments
from fedfill_cli.terminal import show_table

RECIPES = ("fedavg", "tuned", "flick", "tuned flick")


def main(
    name: Annotated[str, typer.Argument(help="A folder name for these runs.")] = "demo",
    assignments: Assignments = None,
) -> None:
    rows = []
    with bench():
        for recipe in RECIPES:
            summaries = [
                train(
                    HOME / name / f"{recipe.replace(' ', '-')}-{seed}",
                    ["demo", *recipe.split()],
                    [f"seed={seed}", *(assignments or ())],
                )
                for seed in SEEDS
            ]
            by_model, by_template = (
                sum(summary.get(key, 0) for summary in summaries)
                for key in ("prompts_by_model", "prompts_by_template")
            )
            rows.append(
                (
                    recipe,
                    spread([summary["accuracy"] for summary in summaries]),
                    spread([summary["validation_accuracy"] for summary in summaries]),
                    ", ".join(str(summary["images_generated"]) for summary in summaries),
                    f"{by_model} of {by_model + by_template}",
                )
            )
    show_table(("recipe", "test", "validation", "images drawn", "prompts by the model"), rows)


if __name__ == "__main__":
    typer.run(main)
