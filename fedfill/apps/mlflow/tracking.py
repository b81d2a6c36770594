"""A run's record on an MLflow server. What one call fails to send, a later one does."""

import json
import logging
import os
import time
from typing import Literal, get_origin

from fedfill.apps.mlflow import require_mlflow
from fedfill.base.hosts import approach
from fedfill.engine.run import Run
from fedfill.report.live import Metrics, of_round
from fedfill.settings import Settings
from fedfill.settings.section import Role
from fedfill.settings.whole import fields, keys_with, value_of

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]

RUN_TAG = "fedfill_run"
PAUSE_SECONDS = 60  # after a failure
# Left alone, its client would hold a round up for many minutes, and follow a server to any host.
REQUESTS = {
    "MLFLOW_ALLOW_HTTP_REDIRECTS": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

logger = logging.getLogger(__name__)


class MlflowRecord:
    def __init__(self, run: Run, url: str) -> None:
        require_mlflow()
        approach("The MLflow server", url)
        for name, value in REQUESTS.items():
            os.environ.setdefault(name, value)
        from mlflow import MlflowClient

        self._run, self._client = run, MlflowClient(url)
        self._id, self._failed_at = "", -float("inf")

    def send(self, status: Status, final: Metrics) -> None:
        if status == "RUNNING" and time.monotonic() - self._failed_at < PAUSE_SECONDS:
            return
        try:
            self._catch_up(status, final)
        except Exception as error:  # a proxy may answer anything, and none of it may end a run
            self._failed_at = time.monotonic()
            logger.warning(
                "MLflow's record is behind, and catches up when its server answers, also if the"
                " command is repeated. %.300s",
                error,
            )

    def _catch_up(self, status: Status, final: Metrics) -> None:
        from mlflow.entities import Metric, Param

        self._id = self._id or self._find_or_create()
        known, folder = self._client.get_run(self._id).data, self._run.folder
        sent, done = int(known.metrics.get("round", 0)), folder.rounds_done()
        steps = [(n, of_round(folder.manifest(n))) for n in range(sent + 1, done + 1)]
        now = round(1000 * time.time())
        metrics = [
            Metric(name, value, now, step)
            for step, values in (*steps, (done, final))
            for name, value in values.items()
        ]
        params = [Param(*each) for each in _params(self._run.settings).items() if not known.params]
        self._client.log_batch(self._id, metrics, params, synchronous=True)
        if status == "RUNNING":
            self._client.update_run(self._id, status)
        else:
            self._client.set_terminated(self._id, status)

    def _find_or_create(self) -> str:
        client, run, name = self._client, self._run, self._run.settings.tracking.experiment
        found = client.get_experiment_by_name(name)
        experiment = found.experiment_id if found else client.create_experiment(name)
        if earlier := client.search_runs([experiment], f"tags.{RUN_TAG} = '{run.id}'"):
            return earlier[0].info.run_id
        title = f"{run.settings.method} {run.id[:6]}"
        return client.create_run(experiment, tags={RUN_TAG: run.id}, run_name=title).info.run_id


def _params(settings: Settings) -> dict[str, str]:
    """Numbers and choices only, as free text may be a path, a name or a prompt.

    MLflow keeps the first value for good, so those that a run may change are left out.
    """
    params = {"method": settings.method}
    for key, field in fields().items():
        if settings.reads(key) and key not in keys_with(Role.MAY_CHANGE):
            value = value_of(settings, key)
            if isinstance(value, int | float) or get_origin(field.annotation) is Literal:
                params[key] = json.dumps(value).strip('"')
    return params
