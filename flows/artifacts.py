"""What the Prefect UI shows of a run. It is kept current, and holds no caption or prompt."""

import time
from typing import cast
from uuid import UUID

from prefect import artifacts
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactUpdate

from fedfill.engine.run import Run
from fedfill.engine.stopping import reason_to_stop
from fedfill.report import markdown
from fedfill.runs.redaction import Redaction
from fedfill.runs.stints import Verdict
from flows.connection import is_temporary

REFRESH_SECONDS = 10


class Artifacts:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._shown = run.settings.subflows and not is_temporary()
        self._ids: dict[str, UUID] = {}
        self._refreshed = time.monotonic() - REFRESH_SECONDS

    def refresh(self, final: bool = False) -> None:
        if not self._shown:
            return
        run, first = self._run, self._run.start.first_round
        done, planned = (n - first + 1 for n in (run.folder.rounds_done(), run.last_round))
        early = f". {reason_to_stop(run)}" if final and done < planned else ""
        share = 100.0 if final else 100 * done / planned
        self._put("progress", share, f"{done} of {planned} rounds{early}")
        if done and (final or time.monotonic() - self._refreshed >= REFRESH_SECONDS):
            for key, text in markdown.of_run(run).items():
                self._put(key, text)
            self._refreshed = time.monotonic()

    def _put(self, key: str, data: str | float, description: str | None = None) -> None:
        if key in self._ids:
            with get_client(sync_client=True) as client:
                change = ArtifactUpdate(data=data, description=description)
                client.update_artifact(self._ids[key], change)
        elif isinstance(data, str):
            self._ids[key] = show(key, data)
        else:
            self._ids[key] = cast(UUID, artifacts.create_progress_artifact(data, key, description))


def show_verdict(run: Run, verdict: Verdict) -> None:
    show("promotion", markdown.promotion(verdict, Redaction.of(run.folder, run.settings.sharing)))


def show(key: str, text: str) -> UUID:
    return cast(UUID, artifacts.create_markdown_artifact(text, key))
