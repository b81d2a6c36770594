"""Real photographs, with the features that a run would have of them, from the run's own cache."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from fedfill.apps.photographs.choice import USUAL_PRESETS
from fedfill.apps.site.home import CACHE_FOLDER, make_home
from fedfill.apps.site.policy import Policy
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device, use_threads
from fedfill.base.site_states import states_folder
from fedfill.data import upper_folders
from fedfill.data.classes import ClassMap
from fedfill.data.decoding import decode_entries
from fedfill.data.disk_cache import cache_in
from fedfill.data.entry import Entry
from fedfill.data.feature_cache import Features
from fedfill.data.labels import Labels
from fedfill.data.listing import Listing
from fedfill.data.patients import with_joined_groups
from fedfill.data.pixel_view import Pixels
from fedfill.data.sources import read_source
from fedfill.engine.models import blueprint_type
from fedfill.modalities.registry import IMAGE
from fedfill.modalities.sources import refuse_idle_rules
from fedfill.runs.usage import USAGE_FOLDER, listed_blueprint
from fedfill.settings import Settings, resolve
from fedfill.settings.data import DataSettings
from fedfill.settings.model import PixelRange
from fedfill.storage.store import Store
from fedfill.training.blueprints import Blueprint, OfImages, blueprint_of
from fedfill.training.classifier import Classifier

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Album:
    classes: ClassMap
    entries: list[Entry]
    labels: Labels
    pixels: list[Pixels]  # as the backbone sees them; views of what may lie on disk
    features: Features
    backbone: OfImages

    @classmethod
    def of_a_simulation(cls, settings: Settings) -> Self:
        """Its training data and its test data."""
        data = settings.data
        if data.kind != IMAGE.name:
            raise InputError(f"The audit reads only images, and data.kind is {data.kind}.")
        if settings.sites.exchange or not data.train:
            raise InputError(
                "This run's photographs are at its sites. Each can audit its own, with"
                " `fedfill audit DATA --site NAME`."
            )
        sources = dict.fromkeys(filter(None, (data.train, data.test)))
        listings = [read_source(source, IMAGE, data) for source in sources]
        if not settings.generator.gallery:
            refuse_idle_rules(data, listings)
        for listing in listings:
            upper_folders.unname_if_doubtful(listing)
            listing.spell_as({name for entry in listings[0].entries for name in entry.classes})
        device, classes = choose_device(settings.device), _classes(listings)
        if settings.model.trains == "all":
            return cls._read(listings, classes, _usual(classes, settings.model.pixel_range, device))
        own = Classifier.initial(blueprint_of(settings, classes), settings, device)
        return cls._read(listings, classes, own)

    @classmethod
    def of_a_site(cls, name: str, source: str, policy: Policy, home: Path) -> Self:
        """All its parts, as the backbone of its last run sees them."""
        make_home(home)
        if policy.threads:
            use_threads(policy.threads)
        with cache_in(home / CACHE_FOLDER):
            listing = read_source(source, IMAGE, rules := DataSettings(**dict(policy.data)))
            refuse_idle_rules(rules, [listing])
            if listing.has_upper_folders:
                upper_folders.take_for_patients(listing)
            device, classes = choose_device(policy.device), _classes([listing])
            last = _last_blueprint(states_folder() / name)
            if last and last.freezing and last.is_allowed(policy.models):
                backbone = Classifier.at_a_site(last, None, device, policy.speed)
            else:
                ends = last.pixel_range if last else None
                backbone = _usual(classes, ends, device, policy.models)
            return cls._read([listing], classes, backbone)

    @classmethod
    def _read(cls, listings: Sequence[Listing], classes: ClassMap, backbone: Classifier) -> Self:
        blueprint, parts = backbone.blueprint, []
        assert isinstance(blueprint, OfImages)
        for each in listings:
            logger.info("%s", "\n".join(each.account()))
            # An unreadable file is one more finding, and is named.
            parts.append(decode_entries(each.source, each.entries, classes, blueprint.medium, True))
        return cls(
            classes,
            with_joined_groups([entry for part in parts for entry in part.entries]),
            np.concatenate([part.labels for part in parts]),
            [part.pixels.whole[row] for part in parts for row in part.pixels.rows],
            np.concatenate([backbone.features(part.pixels).numpy() for part in parts]),
            blueprint,
        )


def _classes(listings: Sequence[Listing]) -> ClassMap:
    """A site may hold a single one."""
    names = (name for each in listings for entry in each.entries for name in entry.classes)
    return ClassMap.from_labels(names, {}, fewest=1, multi_label=listings[0].rules.multi_label)


def _last_blueprint(state: Path) -> OfImages | None:
    lists = sorted(state.glob(f"{USAGE_FOLDER}/*.parquet"), key=lambda file: file.stat().st_mtime)
    if not lists or not (told := listed_blueprint(Store(state), lists[-1].stem)):
        return None
    last = blueprint_type(Blueprint.model_validate_json(told).kind).model_validate_json(told)
    return last if isinstance(last, OfImages) else None


def _usual(
    classes: ClassMap,
    ends: PixelRange | None,
    device: torch.device,
    allowed: Sequence[str] | None = None,
) -> Classifier:
    """Where a whole network learns, it has no features to keep, and knows wrong labels by heart."""
    usual = resolve(USUAL_PRESETS)
    if allowed is not None and usual.model.name not in allowed:
        raise InputError(f"The audit needs {usual.model.name}. Add it to the policy's models.")
    blueprint = blueprint_of(usual, classes).model_copy(update={"pixel_range": ends})
    return Classifier.initial(blueprint, usual, device)
