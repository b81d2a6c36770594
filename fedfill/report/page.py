"""report.html: one file, with no script, that opens offline and is safe to send."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from fedfill.data.names import in_table_order
from fedfill.engine.presentation import percent
from fedfill.report.alone import contests
from fedfill.report.chart import accuracy_chart, as_svg
from fedfill.report.costs import COSTS_FILE, cost_ledger, total
from fedfill.report.progress_lines import round_notes
from fedfill.report.results import Result
from fedfill.report.review import Review
from fedfill.report.spreadsheet import as_csv
from fedfill.report.stories import read_stories
from fedfill.report.thumbnails import data_url
from fedfill.runs.mistakes import Mistakes
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import INSPECTION_FOLDER, REPORT_FILE, RunFolder
from fedfill.runs.stints import read_stints
from fedfill.settings.registry import ALONE
from fedfill.settings.sharing import WITHHELD
from fedfill.training.evidence import MEASURES
from fedfill.training.intervals import rate

MAX_TABLE_SIDE = 100  # clients or classes; the JSON files have them all
PRIVATE_REPORT = f"{INSPECTION_FOLDER}/private-report.html"  # where no push looks

logger = logging.getLogger(__name__)

TEMPLATES = Environment(
    loader=PackageLoader("fedfill.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters["percent"] = percent
TEMPLATES.globals.update(WITHHELD=WITHHELD, ALONE=ALONE, PRIVATE_REPORT=PRIVATE_REPORT)
TEMPLATES.globals.update(MEASURES=MEASURES, rate=rate, data_url=data_url)


def render(subject: Result, baselines: Sequence[Result]) -> str:
    """Without what the run's owner has not agreed to share."""
    redaction = Redaction.of(subject.folder)
    shared = Result.read(redaction.view(subject.folder))
    has_mistakes = bool(Mistakes.read(subject.folder))
    return _render(
        replace(shared, name=subject.name), baselines, None, redaction.aliases, has_mistakes
    )


def _render(
    subject: Result,
    baselines: Sequence[Result],
    key: Mapping[str, str] | None,
    alias: Callable[[str], str] = str,
    mistakes: Mistakes | bool | None = None,
) -> str:
    """Only the private page has a `key` to the aliases, and more of `mistakes` than a yes."""
    folder = subject.folder
    settings, record, manifests = folder.settings(), folder.record(), folder.manifests()
    together = [each for each in baselines if not each.alone]
    alone = next((each for each in baselines if each.alone), None)
    curves = {each.name: each.summary["accuracy_by_round"] for each in (*together, subject)}
    holdings = folder.holdings()
    seconds: Counter[str] = Counter()
    for manifest in manifests:
        seconds.update(manifest.seconds_by_step)
    values = dict[str, Any](
        name=subject.name,
        summary=subject.summary,
        subject=subject,
        key=key,
        review=Review(subject),
        mistakes=mistakes,
        baselines=list(baselines),
        strongest=max(together, key=lambda result: result.summary["accuracy"] or 0, default=None),
        alone=alone,
        contests=contests(subject, alone, alias) if alone else [],
        chart=any(curve[1:] for curve in curves.values())
        and _chart(json.dumps(curves), f"{subject.rounds_scored_on} accuracy"),
        losses={m.round: m.training_loss for m in manifests if m.training_loss is not None},
        stints=read_stints(folder),
        settings=settings,
        record=record,
        noun=record.data_kind.noun,
        client_count=len(holdings),
        classes=in_table_order(record.classes.names)[:MAX_TABLE_SIDE],
        clients=dict(list(holdings.items())[:MAX_TABLE_SIDE]),
        notes=subject.notes() + [note for each in manifests for note in round_notes(each)],
        seconds=seconds.most_common(),
        costs=total(cost_ledger(folder)),
        stories=read_stories(folder) if _has_prompts(subject) else None,
    )
    for each in subject.presentations:
        values |= each.view(folder)
    return _stacked([each.template for each in subject.presentations if each.template], values)


@lru_cache(maxsize=1)
def _chart(curves: str, title: str) -> str:
    """It is the slowest part of a page, and the same on the private one."""
    return as_svg(accuracy_chart(json.loads(curves), title))


def _has_prompts(result: Result) -> bool:
    counts = ("prompts_by_template", "prompts_by_model", "images_generated")
    return "prompts_by_template" in result.summary and any(map(result.summary.get, counts))


def _stacked(templates: Sequence[Path], values: dict[str, Any]) -> str:
    """The page, as if each of these extended the one before it."""
    page = TEMPLATES.get_template("report.html")
    context = page.new_context(values)
    for path in templates:
        for name, block in _compiled(path).blocks.items():
            context.blocks.setdefault(name, []).insert(0, block)
    return "".join(page.root_render_func(context))


@cache
def _compiled(path: Path) -> Template:
    return TEMPLATES.from_string(path.read_text(encoding="utf-8"))


def write_report(folder: RunFolder) -> None:
    ledger = cost_ledger(folder)
    folder.write(COSTS_FILE, as_csv(ledger[0], (row.values() for row in ledger)))
    write_private_report(result := Result.read(folder))
    folder.write(REPORT_FILE, render(result, []).encode())


def write_private_report(result: Result, baselines: Sequence[Result] = ()) -> None:
    """The whole page, for the owner, if the one for others leaves anything out."""
    folder = result.folder
    redaction, settings, mistakes = Redaction.of(folder), folder.settings(), Mistakes.read(folder)
    has_captions = settings.wants_captions or redaction.learns_text
    key = redaction.aliases.by_name
    if not (key or mistakes or (has_captions and not redaction.shared.captions)):
        folder.discard(PRIVATE_REPORT)
        return
    folder.write(PRIVATE_REPORT, _render(result, baselines, key, mistakes=mistakes).encode())
    what = "what it gets most wrong, and all names" if mistakes else "captions and names"
    logger.info("With %s, for you alone: %s/%s", what, folder.url, PRIVATE_REPORT)
