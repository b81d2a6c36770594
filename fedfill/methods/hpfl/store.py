"""model/plugins/: the plug-ins of one backbone. Writing the index makes a version count."""

import hashlib
import secrets
from collections.abc import Iterator

import safetensors.torch
import torch

from fedfill.base.errors import InputError
from fedfill.base.progress import track
from fedfill.data.dataset import Dataset
from fedfill.engine.plug_ins import Index, Listing
from fedfill.methods.hpfl.choice import Choice, Rule, choose
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.plug_in import ROWS, PlugIn, logits_of
from fedfill.methods.hpfl.selectors import mmd
from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.runs.run_folder import PLUG_INS_FOLDER, PLUG_INS_INDEX
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.training.aggregation import find_fault
from fedfill.training.classifier import Classifier, Weights

MOST_PLUG_INS = 10_000


class HpflIndex(Index):
    settings: HpflSettings = HpflSettings()
    rule: Rule = Rule()


class PlugInStore:
    def __init__(self, model: Store, backbone: Classifier) -> None:
        """It begins empty if what is there belongs to another backbone."""
        self._files, self.backbone = model / PLUG_INS_FOLDER, backbone
        self.weights = backbone.weights()
        digest = hashlib.sha256(safetensors.torch.save(self.weights)).hexdigest()[:16]
        found = self._files.exists(PLUG_INS_INDEX)
        self._stored = (
            self._files.load(PLUG_INS_INDEX, HpflIndex) if found else HpflIndex(backbone=digest)
        )
        self.stale = self._stored.backbone != digest
        fresh = {"backbone": digest, "plug_ins": {}} if self.stale else {}
        self.index = self._stored.model_copy(update=fresh, deep=True)

    def read(self, name: str) -> PlugIn:
        return PlugIn.from_message(Message.read(self._files, self.index.plug_ins[name].file))

    def marker(self, name: str) -> Marker:
        plug_in = self.read(name)
        return Marker(plug_in.marker[ROWS], plug_in.noise)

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
            yield name, self.marker(name)

    def choose(self, features: torch.Tensor) -> Choice | None:
        return next(iter(choose([features], self.markers(), self.index.rule)), None)

    def best_for(self, features: torch.Tensor) -> str | None:
        return choice.plug_in if (choice := self.choose(features)) else None

    def logits(self, name: str | None, features: torch.Tensor) -> torch.Tensor:
        return logits_of(self.head(name), features)

    def train(self, name: str, data: Dataset) -> None:
        plug_in = PlugIn.train(self.backbone, data, self.index.settings, secrets.randbits(128))
        if fault := find_fault(plug_in.head, self.head(None)):
            raise InputError(f"The plug-in's training diverged: {fault}.")
        self.put(name, plug_in)

    def put(self, name: str, plug_in: PlugIn, made_from: str = "") -> None:
        if name not in self.index.plug_ins and len(self.index.plug_ins) >= MOST_PLUG_INS:
            raise InputError(f"A store may have {MOST_PLUG_INS:,} plug-ins.")
        content = plug_in.to_message().sealed()
        file = f"{hashlib.sha256(content).hexdigest()[:16]}.safetensors"
        self._files.write(file, content)
        self.index.plug_ins[name] = Listing(
            file=file,
            count=plug_in.count,
            noise=plug_in.noise,
            made_from=made_from,
            since=self.index.version + 1,
        )

    def publish(self, settings: HpflSettings | None = None) -> None:
        """Make the changes count, as a new version if there are any."""
        index, settings = self.index, settings or self.index.settings
        index.settings, index.plug_ins = settings, dict(sorted(index.plug_ins.items()))
        counted = ((self.marker(name), each.count) for name, each in index.plug_ins.items())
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
            score = mmd(self.marker(name).rows, self.index.rule.bandwidth)
            scores = {other: score(self.marker(other).rows) for other in self.in_use()}
            for other in scores.keys() - survivors:
                if scores[other] < threshold * max(*scores.values(), 1e-6):  # its own is 0
                    listings[other].covered_by = name
