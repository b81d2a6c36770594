"""report.html: one file, with no script, that opens offline and is safe to send."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedfill.curation.redaction import Redaction
from fedfill.methods.hpfl.figures import TITLES
from fedfill.report.chart import accuracy_chart, as_svg
from fedfill.report.costs import COSTS_FILE, cost_ledger, total
from fedfill.report.group_view import GroupView
from fedfill.report.pool_view import PoolView
from fedfill.report.progress_lines import percent, round_notes
from fedfill.report.prompt_view import PromptView
from fedfill.report.results import Result
from fedfill.report.spreadsheet import as_csv
from fedfill.schedule.stints import read_stints
from fedfill.settings.sharing import WITHHELD
from fedfill.storage.run_folder import INSPECTION_FOLDER, REPORT_FILE, RunFolder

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
TEMPLATES.globals["WITHHELD"] = WITHHELD


def render(subject: Result, baselines: Sequence[Result]) -> str:
    """Without what the run's owner has not agreed to share."""
    redaction = Redaction.of(subject.folder)
    view = redaction.view(subject.folder)
    return _render(replace(subject, folder=view, summary=view.summary()), baselines, None)


def _render(subject: Result, baselines: Sequence[Result], key: Mapping[str, str] | None) -> str:
    """Only the private page has a `key` to the aliases."""
    folder = subject.folder
    settings, record, manifests = folder.settings(), folder.record(), folder.manifests()
    curves = {each.name: each.summary["accuracy_by_round"] for each in (*baselines, subject)}
    holdings, drawn = folder.holdings(), PoolView.read(folder) if settings.generates else None
    seconds: Counter[str] = Counter()
    for manifest in manifests:
        seconds.update(manifest.seconds_by_step)
    is_text = settings.method == "fedtextgrad"
    return TEMPLATES.get_template("system_prompt.html" if is_text else "report.html").render(
        prompts=PromptView.read(folder) if is_text else None,
        groups=GroupView.read(folder) if settings.method == "fedmgp" else None,
        subject=subject,
        key=key,
        baselines=baselines,
        best=max(baselines, key=lambda result: result.summary["accuracy"] or 0, default=None),
        chart=as_svg(accuracy_chart(curves, f"{subject.rounds_scored_on} accuracy")),
        stints=read_stints(folder),
        settings=settings,
        record=record,
        noun=record.data_kind.noun,
        client_count=len(holdings),
        classes=record.classes.names[:MAX_TABLE_SIDE],
        clients=dict(list(holdings.items())[:MAX_TABLE_SIDE]),
        notes=subject.notes() + [note for each in manifests for note in round_notes(each)],
        seconds=seconds.most_common(),
        costs=total(cost_ledger(folder)),
        plug_ins=subject.plug_ins,
        plug_in_titles=TITLES,
        drawn=drawn,
        flick=drawn if settings.method == "flick" else None,
        warm=drawn and drawn.rounds[0].warm_start,
        kept=drawn
        and Counter(r.rehearsal_kept for r in drawn.rounds if r.rehearsal_kept is not None),
    )


def write_report(folder: RunFolder) -> None:
    ledger = cost_ledger(folder)
    folder.write(COSTS_FILE, as_csv(ledger[0], (row.values() for row in ledger)))
    write_private_report(result := Result.read(folder))
    folder.write(REPORT_FILE, render(result, []).encode())


def write_private_report(result: Result) -> None:
    """The whole page, for the owner, if the one for others leaves out any captions or names."""
    folder = result.folder
    redaction, settings = Redaction.of(folder), folder.settings()
    has_captions = settings.wants_captions or redaction.learns_text
    if not (redaction.aliases.by_name or (has_captions and not redaction.shared.captions)):
        folder.discard(PRIVATE_REPORT)
        return
    folder.write(PRIVATE_REPORT, _render(result, [], redaction.aliases.by_name).encode())
    logger.info("With captions and names, for you alone: %s/%s", folder.url, PRIVATE_REPORT)
