"""The layout of a run folder."""

from collections.abc import Iterable, Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Self

from fedfill.data.holdings import Holdings
from fedfill.errors import InputError
from fedfill.settings import Settings, dump_yaml, parse_yaml, validate
from fedfill.storage.lock import Confirm
from fedfill.storage.records import RoundRecord, RunRecord
from fedfill.storage.seal import sealed_json, sealed_yaml
from fedfill.storage.slugs import slug
from fedfill.storage.store import Store

RUN_FILE = "run.json"
SETTINGS_FILE = "settings.yaml"
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
MANIFEST_FILE = "manifest.json"
PROMPTS_FILE = "prompts.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
VERDICT_FILE = "verdict.json"
MODEL_FOLDER = "model"
PLUG_INS_FOLDER = "plugins"  # inside a model's folder
PLUG_INS_INDEX = "index.json"
BANS_FOLDER = "bans"
PURGES_FOLDER = "purges"
CLIENTS_FOLDER = "clients"
KEPT_FOLDER = "kept"  # inside a client's: what cannot be made again, and so is versioned
CACHE_FOLDER = "cache"
DAMAGED_FOLDER = "damaged"  # what repairs have replaced
HISTORY_FOLDER = "history"
INSPECTION_FOLDER = "inspection"
STINTS_FOLDER = "stints"
PROMOTED_FOLDER = "promoted"


def pool_file(round_number: int) -> str:
    return f"pool/round-{round_number:04}.parquet"


def round_file(round_number: int, name: str) -> str:
    return f"rounds/{round_number:04}/{name}"


class RunFolder(Store):
    @classmethod
    def existing(cls, path: str | Path) -> Self:
        folder = cls.at(path)
        folder.record()
        return folder

    def record(self) -> RunRecord:
        if not self.exists(RUN_FILE):
            raise InputError(f"{self.url} is not a run folder: it has no {RUN_FILE}.")
        return self.load(RUN_FILE, RunRecord)

    def settings(self) -> Settings:
        return validate(parse_yaml(self.read(SETTINGS_FILE), f"{self.url}/{SETTINGS_FILE}"))

    def save_settings(self, settings: Settings) -> None:
        self.write(SETTINGS_FILE, sealed_yaml(dump_yaml(settings.model_dump(mode="json"))))

    def round(self, number: int) -> Store:
        return self / f"rounds/{number:04}"

    def client(self, name: str) -> Store:
        """A simulated client's own state."""
        return self / CLIENTS_FOLDER / slug(name)

    def kept_by(self, clients: Iterable[str]) -> list[str]:
        """The keys of the files that these simulated clients keep for good."""
        folders = (f"{CLIENTS_FOLDER}/{slug(name)}/{KEPT_FOLDER}" for name in clients)
        return [f"{folder}/{name}" for folder in folders for name in (self / folder).names()]

    def rounds_done(self) -> int:
        numbers = takewhile(lambda number: self.round(number).exists(MANIFEST_FILE), count(1))
        return max(numbers, default=0)

    def require_round(self, number: int) -> None:
        done = self.rounds_done()
        if not 1 <= number <= done:
            has = f"It has rounds 1 to {done}." if done else "It has finished none yet."
            raise InputError(f"{self.url} has no round {number}. {has}")

    def summary(self) -> dict[str, Any]:
        return self.read_json(SUMMARY_FILE) if self.exists(SUMMARY_FILE) else {}

    def save_summary(self, summary: Mapping[str, Any]) -> None:
        self.write(SUMMARY_FILE, sealed_json(summary))

    def finished(self) -> bool:
        """Whether the summary and the model are those of the last round."""
        return self.summary().get("rounds") == self.rounds_done()

    def manifest(self, number: int) -> RoundRecord:
        return self.round(number).load(MANIFEST_FILE, RoundRecord)

    def manifests(self) -> list[RoundRecord]:
        return [self.manifest(number) for number in range(1, self.rounds_done() + 1)]

    def holdings(self) -> dict[str, Holdings]:
        """Every client that the run has had, with what it held when last heard of."""
        holdings = self.record().clients
        for manifest in self.manifests():
            holdings |= manifest.holdings
        return dict(sorted(holdings.items()))


class HeldFolder(RunFolder):
    """A folder whose lock we hold. Nobody else adds rounds, so each manifest is read once."""

    def __init__(self, folder: RunFolder, confirm: Confirm) -> None:
        super().__init__(folder.url, folder.s3)
        self._confirm, self._manifests = confirm, folder.manifests()

    def rounds_done(self) -> int:
        return len(self._manifests)

    def manifest(self, number: int) -> RoundRecord:
        return self._manifests[number - 1]

    def commit(self, manifest: RoundRecord) -> None:
        self._confirm()
        self.round(manifest.round).save(MANIFEST_FILE, manifest)
        self._manifests.append(manifest)
