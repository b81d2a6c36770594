"""What a site of fedfill's first release left in its home: a spent budget, and runs under way."""

import re
from pathlib import Path

from fedfill.apps.site.sent_log import LOG_FILE
from fedfill.apps.site.state import BUDGET_FOLDER, SiteState, needed_whole
from fedfill.runs.privacy.budget import PrivacyBudget
from fedfill.storage.store import Store

# Its log entry for joining, which has no count after the holdings.
JOINED = re.compile(r"UTC  run (\w+), round \d+, join\n    holdings: .*\n    received: ")


def take_up(state: SiteState, home: Path) -> None:
    with needed_whole():
        state.budget.take_up(PrivacyBudget(Store(home) / BUDGET_FOLDER))
    log = home / LOG_FILE
    if log.exists() and (runs := JOINED.findall(log.read_text("utf-8", "replace"))):
        state.remember(early_runs=dict.fromkeys(runs) | state.remembered().early_runs)


def validation_share(state: SiteState, run: str, asked: float) -> float | None:
    """None unless the site joined the run then, and so held back what its coordinator said.

    The coordinator has that say only once more.
    """
    runs = state.remembered().early_runs
    if run in runs and runs[run] is None:
        state.remember(early_runs=runs | {run: asked})
        return asked
    return runs.get(run)
