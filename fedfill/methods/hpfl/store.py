"""model/plugins/: the plug-ins of one backbone. Writing the index makes a version count."""

import hashlib
from collections.abc import Iterator
from typing import Literal, Self

import safetensors.torch
import torch
from pydantic import BaseModel, Field

from fedfill.errors import InputError
from fedfill.methods.hpfl.choice import Choice, Rule, choose
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.plug_in import PlugIn
from fedfill.methods.hpfl.selectors import mmd
from fedfill.progress import track
from fedfill.settings.hpfl import HpflSettings
from fedfill.storage.message import Message
from fedfill.storage.run_folder import PLUG_INS_FOLDER, PLUG_INS_INDEX
from fedfill.storage.store import Store
from fedfill.training.classifier import Classifier, Weights

MOST_PLUG_INS = 10_000


class Listing(BaseModel):
    file: str = Field(pattern=r"^[0-9a-f]+\.safetensors$")
    count: int
    noise: float
    made_from: str  # a digest of its settings and its client's counts
    since: int  # the version that first had it
    covered_by: str | None = None  # the plug-in in whose favour it was pruned


class Index(BaseModel):
    format: Literal[1] = 1
    backbone: str  # the start of the SHA-256 of model.safetensors
    version: int = 0
    settings: HpflSettings = HpflSettings()
    rule: Rule = Rule()
    plug_ins: dict[str, Listing] = {}


class PlugInStore:
    def __init__(self, model: Store, backbone: Classifier) -> None:
        """It begins empty if what is there belongs to another backbone."""
        self._files, self.backbone = model / PLUG_INS_FOLDER, backbone
        digest = hashlib.sha256(safetensors.torch.save(backbone.weights())).hexdigest()[:16]
        found = self._files.exists(PLUG_INS_INDEX)
        self._stored = self._files.load(PLUG_INS_INDEX, Index) if found else Index(backbone=digest)
        self.stale = self._stored.backbone != digest
        fresh = {"backbone": digest, "plug_ins": {}} if self.stale else {}
        self.index = self._stored.model_copy(update=fresh, deep=True)

    @classmethod
    def existing(cls, model: Store, backbone: Classifier) -> Self | None:
        if not (model / PLUG_INS_FOLDER).exists(PLUG_INS_INDEX):
            return None
        store = cls(model, backbone)
        if store.stale:
            raise InputError(
                f"The plug-ins in {model.url} belong to another backbone. Repeat the run's command"
                " to train them anew, or pass --global."
            )
        return store

    def read(self, name: str) -> PlugIn:
        return PlugIn.from_message(Message.read(self._files, self.index.plug_ins[name].file))

    def head(self, name: str | None) -> Weights:
        return self.backbone.linear_head() if name is None else self.read(name).head

    def in_use(self) -> list[str]:
        return sorted(name for name, each in self.index.plug_ins.items() if not each.covered_by)

    def stands_for(self, client: str) -> str | None:
        """The right choice for that client's data."""
        listing = self.index.plug_ins.get(client)
        return (listing.covered_by or client) if listing else None

    def markers(self) -> Iterator[tuple[str, Marker]]:
        for name in track(self.in_use(), "Choosing a plug-in"):
            yield name, self.read(name).marker

    def choose(self, features: torch.Tensor) -> Choice | None:
        return next(iter(choose([features], self.markers(), self.index.rule)), None)

    def put(self, name: str, plug_in: PlugIn, made_from: str = "") -> None:
        if name not in self.index.plug_ins and len(self.index.plug_ins) >= MOST_PLUG_INS:
            raise InputError(f"A store may have {MOST_PLUG_INS:,} plug-ins.")
        content = plug_in.to_message().sealed()
        self._files.write(
            file := f"{hashlib.sha256(content).hexdigest()[:16]}.safetensors", content
        )
        self.index.plug_ins[name] = Listing(
            file=file,
            count=plug_in.count,
            noise=plug_in.marker.noise,
            made_from=made_from,
            since=self.index.version + 1,
        )

    def publish(self, settings: HpflSettings) -> None:
        """Make the changes count, as a new version if there are any."""
        index = self.index
        index.settings, index.plug_ins = settings, dict(sorted(index.plug_ins.items()))
        counted = ((self.read(name).marker, each.count) for name, each in index.plug_ins.items())
        index.rule = Rule.of(counted, settings)
        self._prune(settings.prune)
        if index != self._stored:
            index.version += 1
            self._files.save(PLUG_INS_INDEX, index)
            self._stored, self.stale = index.model_copy(deep=True), False
        used = {PLUG_INS_INDEX, *(each.file for each in index.plug_ins.values())}
        for file in set(self._files.names()) - used:
            self._files.discard(file)

    def _prune(self, threshold: float) -> None:
        """A pruned plug-in keeps its file, so that a lower threshold brings it back."""
        listings = self.index.plug_ins
        for each in listings.values():
            each.covered_by = None
        survivors: list[str] = []
        for name in track(list(listings) if threshold else [], "Pruning"):
            if listings[name].covered_by:
                continue
            survivors.append(name)
            score = mmd(self.read(name).marker.rows, self.index.rule.bandwidth)
            scores = {other: score(self.read(other).marker.rows) for other in self.in_use()}
            for other in scores.keys() - survivors:
                if scores[other] < threshold * max(*scores.values(), 1e-6):  # its own is 0
                    listings[other].covered_by = name
