"""A run's sources of data, read by one set of rules."""

from collections.abc import Sequence

from fedfill.base.errors import InputError
from fedfill.data import upper_folders
from fedfill.data.columns import column_key
from fedfill.data.label_sets import refuse_combinations
from fedfill.data.listing import Listing
from fedfill.data.modality import Modality
from fedfill.data.names import refuse_twins
from fedfill.data.patients import TAG
from fedfill.data.sources import read_source
from fedfill.modalities.question.questions import TEXT, question_listing
from fedfill.settings.data import DataSettings


def listing_of(source: str, kind: Modality, rules: DataSettings) -> Listing:
    return question_listing(source, rules) if kind == TEXT else read_source(source, kind, rules)


def settled_listings(
    data: DataSettings, kind: Modality, train: str | None, *, has_gallery: bool = False
) -> tuple[Listing | None, Listing | None]:
    """The training and the test data, with nothing left in doubt.

    Without the second, the first may mark its own test rows.
    """
    learnt = listing_of(train, kind, data) if train else None
    has_splits = learnt and any(entry.side == "test" for entry in learnt.entries)
    is_apart = data.test and not (data.test == train and has_splits)
    tested = listing_of(data.test, kind, data) if data.test and is_apart else None
    listings = [each for each in (learnt, tested) if each]
    # A coordinator may share its settings with a simulation, whose data.train it does not read.
    if data.train == train:
        _refuse_idle_upper_folders(data, listings)
        if not has_gallery:
            refuse_idle_rules(data, listings)
    sites: set[str] = set()
    for listing in listings:
        listing.require_certain()
        upper_folders.settle(listing, sites)
        sites |= {entry.domain for entry in listing.entries}
    refuse_twins("sites", sites)
    if learnt and kind != TEXT:
        refuse_combinations(learnt)
    if tested:
        tested.keep_scored()
    if learnt and tested:
        learnt.keep_unscored()
        if kind != TEXT:
            tested.spell_as({name for entry in learnt.entries for name in entry.classes})
    elif learnt and all(entry.side == "test" for entry in learnt.entries):
        learnt.keep_unscored()  # which refuses it
    return learnt, tested


def _refuse_idle_upper_folders(data: DataSettings, listings: Sequence[Listing]) -> None:
    if data.upper_folders and not any(each.has_upper_folders for each in listings):
        raise InputError(
            "data.upper_folders is set, but neither data.train nor data.test has folders above"
            " class folders. Remove it. A list or a table has group and domain columns for this."
        )


def refuse_idle_rules(data: DataSettings, listings: Sequence[Listing]) -> None:
    """A misspelt one would let in what it is meant to keep out."""
    applied = {f"columns {column_key(TAG)}"}.union(*(each.applied for each in listings))
    idle = {f"ignore {each}": f"{each} in data.ignore matches no file" for each in data.ignore}
    for name in data.columns:
        idle[f"columns {column_key(name)}"] = f"data.columns names {name}, which no table has"
    if data.layout:
        idle["layout"] = "data.layout has more levels than the data has folders"
    if listings and (found := [idle[key] for key in idle if key not in applied]):
        raise InputError(f"{found[0]}. Mend it, or remove it.")
