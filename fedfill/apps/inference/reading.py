"""Users' files, read as a model needs them."""

import logging
from collections.abc import Sequence

from fedfill.base.errors import InputError
from fedfill.data.classes import ClassMap
from fedfill.data.contradictions import uncontradicted
from fedfill.data.dataset import Dataset
from fedfill.data.decoding import decode_entries
from fedfill.data.label_sets import require_columns
from fedfill.data.listing import USUAL, Listing
from fedfill.data.sources import read_source
from fedfill.data.upper_folders import unname_if_doubtful
from fedfill.modalities.sources import refuse_idle_rules
from fedfill.settings.data import DataSettings
from fedfill.training.classifier import Classifier

logger = logging.getLogger(__name__)


def account_for(listings: Sequence[Listing], insists: bool) -> None:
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
    blueprint, medium = classifier.blueprint, classifier.blueprint.medium
    if rules.multi_label and not blueprint.multi_label:
        raise InputError("This model names one class, so data.multi_label cannot be set for it.")
    classes = ClassMap(names=blueprint.classes, multi_label=blueprint.multi_label)
    known = rules.model_copy(
        update={"classes": dict.fromkeys(classes.names), "multi_label": classes.multi_label}
    )
    listing = read_source(source, medium.kind, known)
    unname_if_doubtful(listing)
    require_columns(listing, classes.names)
    listing.keep_scored()
    account_for([listing], insists)
    try:
        entries = listing.entries
        return uncontradicted(
            decode_entries(source, entries, classes, medium, skip_unreadable, may_cut=True)
        )
    except InputError as error:
        advice = str(error).replace("set data.skip_unreadable to true", "pass --skip-unreadable")
        raise InputError(advice, error.detail) from None
