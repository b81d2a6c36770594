"""Which rounds a site has had a part in, and the models that later ones have replaced."""

from collections.abc import Collection, Mapping
from itertools import count

from fedfill.data.holdings import Holdings
from fedfill.runs.run_folder import BLUEPRINT_FILE, RunFolder
from fedfill.storage.store import PARTIAL, Store

MODELS_FOLDER = "models"


def clients_ever(folder: RunFolder) -> set[str]:
    return {name for told in _present(folder, domains=False) for name in told}


def sites_ever(folder: RunFolder) -> set[str]:
    """A simulation's sites are its domains too, which need not be its clients."""
    return {name for told in _present(folder, domains=True) for name in told}


def influence_of(folder: RunFolder, sites: Collection[str]) -> dict[str, int]:
    """For those that the model has not been rid of, the first round that each may have shaped.

    That is the first at which it was present, since its scores and captions steer a run too.
    """
    if not sites or not folder.whole_rounds():
        return {}
    record, present, found = folder.record(), _present(folder, domains=True), {}
    inherited = record.forked_from.round if record.forked_from else 0
    for site in sites:
        since = max((each.first_round for each in record.changes if site in each.left), default=0)
        if rounds := [n for n in range(since, len(present)) if site in present[n]]:
            first = rounds[0] if rounds[0] > inherited else 1
            found[site] = next(n for n in count(first) if not record.is_undone(n))
    return found


def _present(folder: RunFolder, domains: bool) -> list[set[str]]:
    """Those that the run heard of at its start, and then in each round."""

    def named(holdings: Mapping[str, Holdings]) -> set[str]:
        return {*holdings, *(d for held in holdings.values() for d in held.domains if domains)}

    rounds = (named(each.holdings) | {*each.cohort} for each in folder.manifests())
    return [named(folder.record().clients), *rounds]


def earlier_model(number: int) -> str:
    """The folder of the model that the run had after that round."""
    return f"{MODELS_FOLDER}/round-{number:04}"


def keep_model(model: Store, folder: RunFolder, number: int) -> None:
    copy = folder / earlier_model(number)
    if model.exists(BLUEPRINT_FILE) and not copy.exists(BLUEPRINT_FILE):
        keys = (key for key in model.files() if not key.endswith(PARTIAL))
        for key in sorted(keys, key=BLUEPRINT_FILE.__eq__):  # that one makes it a model
            copy.write(key, model.read(key))


def last_kept_model(folder: RunFolder) -> int | None:
    rounds = range(folder.rounds_done(), 0, -1)
    return next((n for n in rounds if (folder / earlier_model(n)).exists(BLUEPRINT_FILE)), None)
