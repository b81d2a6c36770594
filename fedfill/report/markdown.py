"""A run in Markdown, for Prefect's artifacts. No caption, prompt or folder name may go there."""

import re
from collections.abc import Iterable, Sequence

from fedfill.engine.generation.spending import spending_by_round
from fedfill.engine.method import presentations
from fedfill.engine.presentation import percent
from fedfill.engine.run import Run
from fedfill.report.chart import accuracy_chart, as_png
from fedfill.report.contact_sheet import contact_sheet
from fedfill.report.progress_lines import round_notes, tests_each_round
from fedfill.runs.pool.bans import erased_images
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.records import RoundRecord
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import Stint, Verdict, what_stands
from fedfill.settings import Settings
from fedfill.storage.store import Record

MOST_ROWS = 30
SHEET_CLASSES = 12


def of_run(run: Run) -> dict[str, str]:
    folder, settings, first_round = run.folder, run.settings, run.start.first_round
    redaction = Redaction.of(folder, settings.sharing)
    rounds = [_redacted(each, redaction) for each in folder.manifests()[first_round - 1 :]]
    panels = {"accuracy": _accuracy(rounds, tests_each_round(run))}
    panels["costs"] = _costs(folder, settings, first_round)
    for presentation in presentations(settings):
        for key, table in presentation.artifacts(rounds[-1], folder.record().classes.names).items():
            panels[key] = f"{table.caption}\n\n{_table(table.header, table.rows)}"
    if settings.generates:
        panels["contact-sheet"] = _contact_sheet(folder)
    if notes := [note for each in rounds for note in round_notes(each)]:
        panels["incidents"] = "\n".join(f"- {_text(note)}" for note in notes[-200:])
    return panels


def promotion(verdict: Verdict, redaction: Redaction) -> str:
    verdict = _redacted(verdict, redaction)
    sites = next(iter(verdict.tallies.values()), {})
    rows = [
        (
            site,
            own.samples.seen,
            *(percent(each[site].accuracy) for each in verdict.tallies.values()),
        )
        for site, own in sites.items()
    ]
    models = [f"validation accuracy of the {name} model" for name in verdict.tallies]
    table = _table(("site", "validation images", *models), rows)
    return f"**{verdict.outcome.capitalize()}.** {_text(verdict.reason)}\n\n{table}"


def standing(stints: list[Stint], redaction: Redaction) -> str:
    rows = [
        (s.number, f"{s.plan.made:%Y-%m-%d %H:%M}", s.outcome, redaction.values(s.reason))
        for s in reversed(stints[-MOST_ROWS:])
    ]
    table = _table(("stint", "began (UTC)", "outcome", "reason"), rows)
    return f"**{what_stands(stints)}**\n\n{table}"


def _redacted(record: Record, redaction: Redaction) -> Record:
    return record.model_validate(redaction.values(record.model_dump(mode="json")))


def _accuracy(rounds: Sequence[RoundRecord], tested: bool) -> str:
    curves = {"validation": [each.validation_accuracy for each in rounds]}
    if tested:
        curves["test"] = [each.accuracy for each in rounds]
    curves = {name: curve for name, curve in curves.items() if set(curve) != {None}}
    chart = as_png(accuracy_chart(curves, "accuracy", rounds[0].round))
    latest = [f"{name} accuracy {percent(curve[-1])}" for name, curve in curves.items()]
    rows = [(n, s, percent(r / s)) for n, (r, s) in rounds[-1].validation.items()][:MOST_ROWS]
    table = _table(("site", "validation images", "validation accuracy"), rows) if rows else ""
    return (
        f"After round {rounds[-1].round}: {', '.join(latest)}.\n\n![accuracy]({chart})\n\n{table}"
    )


def _costs(folder: RunFolder, settings: Settings, first_round: int) -> str:
    spent = spending_by_round(folder, first_round)[folder.rounds_done()]
    money = "no price is set" if settings.unpriced() else f"{spent.money(settings):,.2f}"
    used = {"images": spent.images, "tokens": spent.tokens, "money": money}
    used["seconds"] = round(spent.seconds)
    limits = {name: getattr(settings.budget, f"max_{name}") for name in used}
    rows = [(name, used[name], "none" if limits[name] is None else limits[name]) for name in used]
    over = spent.exhausted(settings) if settings.generates else None
    note = (
        f"`budget.{over}` is spent: generation has stopped, and training goes on." if over else ""
    )
    return f"{_table(('', 'used', 'budget'), rows)}\n\n{note}"


def _contact_sheet(folder: RunFolder) -> str:
    erased = erased_images(folder)
    pool = [m for m in Ledger().advance(folder, folder.rounds_done()).pool() if m.id not in erased]
    if not pool:
        return "The pool is empty."
    sheet = as_png(contact_sheet(folder, pool, SHEET_CLASSES))
    return f"The newest of the pool's {len(pool):,} images.\n\n![pool]({sheet})"


def _table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [" | ".join(map(_text, row)) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "\n".join(f"| {line} |" for line in lines)


def _text(value: object) -> str:
    """Names come from users and sites, and must not become links, pictures or markup."""
    return re.sub(r"[^\w %,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(str(value).split()))
