"""A comparison as a table, a spreadsheet and a page."""

from statistics import fmean

from fedfill.apps.comparison.standings import Comparison, Standing, Variant
from fedfill.engine.presentation import Table
from fedfill.report.chart import accuracy_chart, as_svg
from fedfill.report.overwriting import PAGE_MARK, require_ours
from fedfill.report.page import TEMPLATES
from fedfill.report.spreadsheet import as_csv
from fedfill.runs.run_folder import REPORT_FILE
from fedfill.storage.store import Store

COMPARISON_FILE = "comparison.json"
HEADER = (
    "recipe", "accuracy", "gain", "worst client", "worst domain",
    "rounds to target", "seconds to it", "MB to it", "images", "seconds",
)  # fmt: skip


def table(variant: Variant) -> list[tuple[str, ...]]:
    rows = [_row(each, variant.baseline) for each in variant.standings]
    if variant.zero_shot is not None:
        rows.append(("zero-shot", f"{100 * variant.zero_shot:.1f}", *[""] * (len(HEADER) - 2)))
    return rows


def further_tables(variant: Variant) -> list[Table]:
    """One for the methods' own figures, and one for each recipe with a breakdown."""
    names = list(dict.fromkeys(name for each in variant.standings for name in each.figures))
    rows = [(s.recipe, *(str(s.figures.get(n, "")) for n in names)) for s in variant.standings]
    tables = [Table("The methods' own figures", ("recipe", *names), rows)] if names else []
    for each in (each for each in variant.standings if each.plug_ins):
        columns, cells = each.breakdown.columns, each.plug_ins.items()
        rows = [(name, *(str(row.get(key, "")) for key in columns)) for name, row in cells]
        tables.append(Table(each.breakdown.title, (each.recipe, *columns.values()), rows))
    return tables


def legend(comparison: Comparison, variant: Variant) -> str:
    return (
        f"Percent of {comparison.scored_on} data: the mean ± standard deviation over seeds"
        f" {', '.join(map(str, comparison.seeds))}. Gains are paired by seed, with a 95% interval."
        f" The worst client is by its validation data. The target is {fmean(variant.target):.1%}."
    )


def require_room(out: Store) -> None:
    marks = {COMPARISON_FILE: b'"variants":', "comparison.csv": b"variant,recipe,seed,accuracy,"}
    require_ours(out, marks | {REPORT_FILE: PAGE_MARK})


def write(comparison: Comparison, out: Store) -> None:
    require_room(out)
    out.save(COMPARISON_FILE, comparison)
    header = ("variant", "recipe", "seed", "accuracy", "rounds", "seconds", "bytes")
    rows = (
        (
            variant.name,
            each.recipe,
            seed,
            accuracy,
            *(dict(arrival).values() if arrival else [""] * 3),
        )
        for variant in comparison.variants
        for each in variant.standings
        for seed, accuracy, arrival in zip(
            comparison.seeds, each.accuracy.by_seed, each.to_target, strict=True
        )
    )
    out.write(
        "comparison.csv", as_csv([*header[:4], *(f"{h}_to_target" for h in header[4:])], rows)
    )
    sections = [
        (
            each,
            table(each),
            legend(comparison, each),
            _chart(each),
            further_tables(each),
        )
        for each in comparison.variants
    ]
    page = TEMPLATES.get_template("comparison.html")
    out.write(REPORT_FILE, page.render(name=out.name, header=HEADER, sections=sections).encode())


def _row(each: Standing, baseline: str | None) -> tuple[str, ...]:
    arrivals = [arrival for arrival in each.to_target if arrival]
    to_target = ["never" if each.accuracy_by_round and each.role != "prompts" else "", "", ""]
    if arrivals:
        rounds, seconds, traffic = map(
            fmean, zip(*(dict(a).values() for a in arrivals), strict=True)
        )
        some = "" if all(each.to_target) else f" ({len(arrivals)} of {len(each.to_target)} seeds)"
        to_target = [f"{rounds:.1f}{some}", f"{seconds:,.0f}", f"{traffic / 1e6:,.1f}"]
    return (
        each.recipe,
        str(each.accuracy),
        "baseline" if each.recipe == baseline else str(each.gain or ""),
        str(each.worst_client or ""),
        str(each.worst_domain or ""),
        *to_target,
        f"{each.images_generated:,.0f}",
        f"{each.seconds:,.0f}",
    )


def _chart(variant: Variant) -> str:
    ordered = sorted(variant.standings, key=lambda each: each.role == "synthetic")
    curves = {each.recipe: each.accuracy_by_round for each in ordered if each.accuracy_by_round}
    return as_svg(accuracy_chart(curves, f"{variant.curves_on} accuracy, mean of seeds"))
