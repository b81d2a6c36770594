"""An exported model applied to users' files."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Self

import numpy as np
import torch

from fedfill.base.errors import InputError, bullets, require_known
from fedfill.base.progress import track
from fedfill.data import lists, tables
from fedfill.data.classes import ClassMap
from fedfill.data.contradictions import uncontradicted
from fedfill.data.dataset import Dataset
from fedfill.data.decoding import decode_entries
from fedfill.data.entry import UnreadableError
from fedfill.data.files import File, locate
from fedfill.data.folders import sifted, unignored_files
from fedfill.data.listing import USUAL, Listing
from fedfill.data.modality import UnknownRangeError
from fedfill.data.pixel_view import AnyPixels
from fedfill.data.sources import read_source
from fedfill.data.upper_folders import unname_if_doubtful
from fedfill.engine.models import has_plug_ins, load_model, open_plug_ins
from fedfill.engine.plug_ins import PlugIns
from fedfill.modalities.sources import refuse_idle_rules
from fedfill.runs.models import model_folder
from fedfill.settings.data import DataSettings
from fedfill.storage.s3 import PREFIX
from fedfill.training.classifier import EVALUATION_BATCH, Classifier
from fedfill.training.metrics import Evaluation, evaluate_logits
from fedfill.training.tally import NotFiniteError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    scores: dict[str, float]


@dataclass(frozen=True)
class HeadUsed:
    plug_in: str | None  # None is the global head

    def facts(self) -> dict[str, str | None]:
        return {"plug_in": self.plug_in}

    def in_words(self) -> str:
        if self.plug_in:
            return f"The plug-in of {self.plug_in} was used."
        return "The batch resembles no one client's data, so the global head was used."


@dataclass(frozen=True)
class Model:
    classifier: Classifier
    store: PlugIns | None
    plug_in: str | None  # the one that the user insists on

    @classmethod
    def load(cls, path: str, device: torch.device, plug_in: str | None, global_head: bool) -> Self:
        if plug_in and global_head:
            raise InputError("Give --plug-in or --global, not both.")
        classifier, folder = load_model(path, device), model_folder(path)
        wanted = not global_head and has_plug_ins(folder)
        store = open_plug_ins(folder, classifier) if wanted else None
        if plug_in:
            require_known("plug-in", plug_in, store.index.plug_ins if store else ())
        return cls(classifier, store if store and store.in_use() else None, plug_in)

    def evaluate(
        self, source: str, skip_unreadable: bool, rules: DataSettings = USUAL, insists: bool = False
    ) -> tuple[Evaluation, HeadUsed | None]:
        """With `insists`, the rules are meant for this very data, and each must apply."""
        data = read_labelled(self.classifier, source, skip_unreadable, rules, insists)
        logits, head = self._finish(self._begin(data.pixels))
        return evaluate_logits(logits, data, self.classifier.blueprint.classes), head

    def predict(
        self,
        paths: Sequence[str],
        skip_unreadable: bool = False,
        rules: DataSettings = USUAL,
        insists: bool = False,
    ) -> tuple[list[Prediction], HeadUsed | None]:
        classes, medium = self.classifier.blueprint.classes, self.classifier.blueprint.medium
        listings = [Listing(locate(str(path)), medium.kind, rules) for path in paths]
        files = [file for listing in listings for file in _files_at(listing)]
        _account(listings, insists)
        if not files:
            raise InputError(f"There are no {medium.kind.noun}s in {', '.join(map(str, paths))}.")
        begun, read, unreadable = [], [], []
        for start in track(range(0, len(files), EVALUATION_BATCH), "Predicting"):
            pixels = []
            for file in files[start : start + EVALUATION_BATCH]:
                try:
                    pixels.append(medium.read(file)[0])
                    read.append(file.url)
                except UnreadableError as error:
                    unreadable.append(f"{file.url}: {error}")
                except UnknownRangeError as error:
                    raise UnknownRangeError.of(error.low, error.high, file.url) from None
            if pixels and (skip_unreadable or not unreadable):  # else it only looks for more
                begun.append(self._begin(np.stack(pixels)))
        problem = f"{len(unreadable)} of {len(files)} {medium.kind.noun}s cannot be read"
        if unreadable and not (skip_unreadable and read):
            advice = "Mend or remove them, or pass --skip-unreadable"
            raise InputError(f"{problem}. {advice}:{bullets(unreadable, most=1000)}")
        if unreadable:
            logger.warning("%s and are skipped:%s", problem, bullets(unreadable))
        logits, head = self._finish(torch.cat(begun))
        if spoilt := list(compress(read, ~logits.isfinite().all(1))):
            raise NotFiniteError(
                f"The model's outputs are not finite for {len(spoilt):,} of {len(read):,}"
                f" {medium.kind.noun}s, so it gives no answer. Its training may have diverged:"
                + bullets(spoilt, most=10)
            )
        return [
            Prediction(file, classes[row.argmax()], dict(zip(classes, row.tolist(), strict=True)))
            for file, row in zip(read, logits.double().softmax(1), strict=True)
        ], head

    def _begin(self, pixels: AnyPixels) -> torch.Tensor:
        """As far as one can go before the whole batch is known."""
        return (self.classifier.features if self.store else self.classifier.logits)(pixels)

    def _finish(self, begun: torch.Tensor) -> tuple[torch.Tensor, HeadUsed | None]:
        if not self.store:
            return begun, None
        name = self.plug_in or self.store.best_for(begun)
        return self.store.logits(name, begun), HeadUsed(name)


def _files_at(listing: Listing) -> list[File]:
    if file := File.at(place := listing.source):
        is_list = file.suffix in tables.CSV_SUFFIXES | tables.JSON_SUFFIXES
        return lists.listed_files(file, listing) if is_list else [file]
    if not place.startswith(PREFIX) and not Path(place).exists():
        return [File(place)]  # to be named with all the others that cannot be read
    files = unignored_files(listing, place)
    samples, _ = sifted(listing, files)
    return [files[path] for path in samples]


def _account(listings: Sequence[Listing], insists: bool) -> None:
    for listing in listings:
        for reason, count in listing.left_out().items():
            logger.info("Left out of %s, as they %s: %s.", listing.source, reason, f"{count:,}")
    if insists:
        refuse_idle_rules(listings[0].rules, listings)


def read_labelled(
    classifier: Classifier,
    source: str,
    skip_unreadable: bool,
    rules: DataSettings = USUAL,
    insists: bool = False,
) -> Dataset:
    classes, medium = ClassMap(names=classifier.blueprint.classes), classifier.blueprint.medium
    known = rules.model_copy(update={"classes": dict.fromkeys(classes.names)})
    listing = read_source(source, medium.kind, known)
    unname_if_doubtful(listing)
    listing.keep_scored()
    _account([listing], insists)
    try:
        entries = listing.entries
        return uncontradicted(
            decode_entries(source, entries, classes, medium, skip_unreadable, may_cut=True)
        )
    except InputError as error:
        advice = str(error).replace("set data.skip_unreadable to true", "pass --skip-unreadable")
        raise InputError(advice, error.detail) from None
