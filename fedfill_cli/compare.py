"""`fedfill compare`."""

from typing import Annotated

from typer import Option

from fedfill.apps.comparison.plan import Common
from fedfill.settings.registry import USUAL_RECIPES
from fedfill_cli.options import AsJson, Assignments, Params, Presets
from fedfill_cli.terminal import say, show_table
from flows.launch import launch_comparison


def compare(
    out: Annotated[str, Option(metavar="DIR", help="For the runs and the report, here or on S3.")],
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    recipes: Annotated[
        list[str] | None,
        Option(
            "--recipe",
            metavar="NAME[+NAME]",
            help=f"The default is {', '.join(USUAL_RECIPES)}, or a method and its own baselines.",
        ),
    ] = None,
    seeds: Annotated[
        list[int] | None, Option("--seed", metavar="N", help="The default is 0, 1 and 2.")
    ] = None,
    varied: Annotated[
        list[str] | None,
        Option("--vary", metavar="KEY=A,B", help="Repeat the comparison for each value."),
    ] = None,
    target: Annotated[
        float | None,
        Option(min=0, max=1, help="The accuracy to race to. The default is the baseline's last."),
    ] = None,
    zero_shot: Annotated[
        bool, Option("--zero-shot", help="Also score scorer.model, with no training.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run or resume recipes over seeds and settings, and say whether synthetic data helped."""
    common = Common(presets or (), params, assignments or ())
    comparison = launch_comparison(
        common, out, recipes or (), seeds or (), varied or (), target, zero_shot
    )
    from fedfill.apps.comparison.presentation import HEADER, further_tables, legend, table

    if as_json:
        print(comparison.model_dump_json(indent=1))
        return
    for variant in comparison.variants:
        say(f"\n{variant.name}".rstrip())
        show_table(HEADER, table(variant))
        for sentence in (legend(comparison, variant), *variant.verdict):
            say(sentence)
        for each in further_tables(variant):
            show_table(each.header, each.rows)
    say(f"Report: {out.rstrip('/')}/report.html")
