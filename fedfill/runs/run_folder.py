"""The layout of a run folder."""

import os
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Self

from fedfill.base.errors import InputError
from fedfill.base.slugs import slug
from fedfill.data.holdings import Holdings
from fedfill.runs.records import RoundRecord, RunRecord
from fedfill.settings import Settings, dump_yaml, parse_yaml, validate
from fedfill.storage.lock import Confirm
from fedfill.storage.seal import sealed_json, sealed_yaml
from fedfill.storage.store import DamagedError, Store

RUN_FILE = "run.json"
SETTINGS_FILE = "settings.yaml"
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
MANIFEST_FILE = "manifest.json"
PROMPTS_FILE = "prompts.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
VERDICT_FILE = "verdict.json"
MODEL_FOLDER = "model"
WEIGHTS_FILE = "model.safetensors"
BLUEPRINT_FILE = "model.json"
WEIGHTS_DIGEST = "weights_sha256"  # a key in it
PROMPT_FILE = "prompt.txt"  # in place of the weights, where the model is a text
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
EARLIER_FOLDER = "earlier"  # beside the run folder


def now() -> str:
    """For the name of something that is set aside."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"


def make_private(folder: Path) -> None:
    """Keep captions and pictures from other accounts, and out of any Git repository around them."""
    folder.mkdir(parents=True, exist_ok=True)
    ignore = folder / ".gitignore"
    # Once it has been closed, its owner may open it to a group.
    if folder.stat().st_mode & (0o007 if ignore.exists() else 0o077):
        try:
            folder.chmod(0o700)
        except PermissionError:
            if folder.stat().st_mode & 0o007:
                raise InputError(
                    f"{folder} is another account's, and is open to everyone. Use a new folder"
                    f" inside it, or have its owner run: chmod o-rwx {shlex.quote(str(folder))}"
                ) from None
    if not ignore.exists():
        ignore.write_text("*\n")


def read_settings(content: bytes, origin: str) -> dict[str, Any]:
    """A stored settings.yaml, which lacks the settings that came after its release."""
    values = parse_yaml(content, origin)
    if not isinstance(values, dict) or not values.keys() >= {"rounds", "training", "history"}:
        raise InputError("It does not hold a run's settings.")
    return values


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
        if not self.exists(RUN_FILE) and not self.has_traces_of_a_run():
            raise InputError(f"{self.url} is not a run folder: it has no {RUN_FILE}.")
        return self.load(RUN_FILE, RunRecord)

    def has_traces_of_a_run(self) -> bool:
        return any(map(self.exists, (round_file(1, MANIFEST_FILE), f"{HISTORY_FOLDER}/.dvc")))

    @property
    def repair_command(self) -> str:
        return f"fedfill verify {shlex.quote(self.url)} --repair"

    def make_private(self) -> None:
        if not self.s3:
            make_private(Path(self.url))

    def place_aside(self, why: str) -> Path:
        """A new name in earlier/, beside the folder."""
        earlier = Path(self.url).with_name(EARLIER_FOLDER)
        if self.s3 or not os.access(earlier if earlier.exists() else earlier.parent, os.W_OK):
            raise InputError(f"{why}, and nothing can be set aside beside it. Move it away.")
        make_private(earlier)
        return earlier / f"{self.name}-{now()}"

    def settings(self) -> Settings:
        return validate(self.stored_settings())

    def stored_settings(self) -> dict[str, Any]:
        content = self.read_intact(SETTINGS_FILE)
        try:
            return read_settings(content, SETTINGS_FILE)
        except InputError as error:
            raise self.damaged(SETTINGS_FILE, error) from None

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
        done = self.whole_rounds()
        # A run in progress may have added that manifest meanwhile.
        if self._reached(done) > done and not self.round(done + 1).exists(MANIFEST_FILE):
            raise self.missing(round_file(done + 1, MANIFEST_FILE))
        return done

    def rounds_reached(self) -> int:
        """The last round that once counted, by what is left in the folder."""
        return self._reached(self.whole_rounds())

    def _reached(self, done: int) -> int:
        begun = (int(name) for name in (self / "rounds").names() if name.isdecimal())
        signs = [n for n in begun if n > done and self.round(n).exists(MANIFEST_FILE)]
        with suppress(DamagedError):
            signs.append(self.summary().get("rounds", 0))
        # A checkpoint goes only after the next round has counted.
        has = [self.round(n).exists(CHECKPOINT_FILE) for n in (done, done + 1)]
        return max([done + bool(done and has == [False, True]), *signs])

    def whole_rounds(self) -> int:
        """Up to the first manifest that is missing."""
        numbers = takewhile(lambda number: self.round(number).exists(MANIFEST_FILE), count(1))
        return max(numbers, default=0)

    def require_round(self, number: int) -> None:
        done = self.rounds_done()
        if not 1 <= number <= done:
            has = f"It has rounds 1 to {done}." if done else "It has finished none yet."
            raise InputError(f"{self.url} has no round {number}. {has}")

    def summary(self) -> dict[str, Any]:
        if not self.exists(SUMMARY_FILE):
            return {}
        if not isinstance((summary := self.read_json(SUMMARY_FILE)).get("rounds"), int):
            raise self.damaged(SUMMARY_FILE, "It does not say how many rounds there were.")
        return summary

    def save_summary(self, summary: Mapping[str, Any]) -> None:
        self.write(SUMMARY_FILE, sealed_json(summary))

    def finished(self) -> bool:
        """Whether the summary and the model are those of the last round."""
        return self.summary().get("rounds") == self.rounds_done()

    def manifest(self, number: int) -> RoundRecord:
        manifest = self.load(key := round_file(number, MANIFEST_FILE), RoundRecord)
        if manifest.round != number:
            raise self.damaged(key, f"It is that of round {manifest.round}.")
        return manifest

    def manifests(self) -> list[RoundRecord]:
        return [self.manifest(number) for number in range(1, self.rounds_done() + 1)]

    def holdings(self) -> dict[str, Holdings]:
        """Every client that has not left, with what it held when last heard of."""
        record, holdings = self.record(), dict[str, Holdings]()
        left = {name: c.first_round for c in record.changes for name in (*c.left, *c.gone)}
        now = record.classes.names
        for number, told in enumerate([record.clients, *(m.holdings for m in self.manifests())]):
            for name, held in told.items():
                if number >= left.get(name, 0):
                    then = record.classes_in(number)
                    holdings[name] = held if then == now else held.by_other_classes(then, now)
        return dict(sorted(holdings.items()))


class HeldFolder(RunFolder):
    """A folder whose lock we hold. Nobody else adds rounds, so each manifest is read once."""

    def __init__(
        self, folder: RunFolder, confirm: Confirm, revised: RunRecord | None = None
    ) -> None:
        """A `revised` record holds here from now on, and is stored with the next round."""
        super().__init__(folder.url, folder.s3)
        self._record, self._is_stored = revised or folder.record(), not revised
        self._confirm, self._manifests = confirm, folder.manifests()
        self._holdings: dict[str, Holdings] | None = None
        self._unsaved: Settings | None = None

    def save_settings(self, settings: Settings) -> None:
        """They wait with the record, or they would name a site as out while its model is here."""
        if self._is_stored or settings.dask.address:  # workers read them
            super().save_settings(settings)
        else:
            self._unsaved = settings

    def record(self) -> RunRecord:
        return self._record

    def rounds_done(self) -> int:
        return len(self._manifests)

    def whole_rounds(self) -> int:
        return len(self._manifests)

    def manifest(self, number: int) -> RoundRecord:
        return self._manifests[number - 1]

    def holdings(self) -> dict[str, Holdings]:
        if (known := self._holdings) is None:
            known = self._holdings = super().holdings()
        return dict(known)

    def commit(self, manifest: RoundRecord) -> None:
        self._confirm()
        if not self._is_stored:
            if self._unsaved:
                super().save_settings(self._unsaved)
            self.save(RUN_FILE, self._record)
            self._is_stored = True
        self.round(manifest.round).save(MANIFEST_FILE, manifest)
        self._manifests.append(manifest)
        if manifest.holdings:
            self._holdings = None
