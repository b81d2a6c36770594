"""Dealing images to simulated clients: pure functions from labels and a seed to row numbers."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from fedfill.base.errors import InputError
from fedfill.base.seeds import derive_seed
from fedfill.data.holdings import Holdings
from fedfill.settings.federation import ClientSettings

MAX_REDRAWS = 200

Rows = NDArray[np.int64]


def partition(
    labels: Rows, domains: NDArray[np.str_], settings: ClientSettings, seed: int
) -> dict[str, Rows]:
    """Each client's name and rows. Every row goes to one client, unless `classes_kept` drops it."""
    by_domain = {str(name): np.flatnonzero(domains == name) for name in np.unique(domains)}
    if settings.partition == "natural" and settings.classes_kept:
        by_domain = _with_few_classes(by_domain, labels, settings.classes_kept, seed)
    if settings.pooled:
        return {"everyone": np.sort(np.concatenate(list(by_domain.values())))}
    if settings.partition == "natural":
        return _natural(by_domain, settings)
    pools = list(by_domain.values()) if settings.within_domains else [np.arange(len(labels))]
    if settings.count < len(pools):
        raise InputError(
            f"clients.within_domains needs a client for each of the {len(pools)} domains,"
            f" but clients.count is {settings.count}."
        )
    shares: list[Rows] = []
    for index, rows in enumerate(pools):
        count = len(range(index, settings.count, len(pools)))
        random = np.random.default_rng(derive_seed(seed, "partition", index))
        shares += [np.sort(rows[own]) for own in _deal(labels[rows], count, settings, random)]
    width = max(2, len(str(settings.count - 1)))
    return {f"client-{index:0{width}}": rows for index, rows in enumerate(shares)}


def iid(labels: Rows, count: int, random: np.random.Generator) -> list[Rows]:
    return np.array_split(random.permutation(len(labels)), count)


def dirichlet(labels: Rows, count: int, alpha: float, random: np.random.Generator) -> list[Rows]:
    """Split each class by its own Dirichlet draw (Hsu, Qi and Brown, 2019, by class)."""
    owners = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        owners[rows] = random.choice(count, len(rows), p=random.dirichlet([alpha] * count))
    return _rows_by_owner(owners, count)


def few_classes(labels: Rows, count: int, each: int, random: np.random.Generator) -> list[Rows]:
    """Deal the shuffled classes round the clients; those that hold a class share it evenly."""
    classes = random.permutation(np.unique(labels))
    if each > len(classes) or count * each < len(classes):
        raise InputError(
            f"{count} clients with clients.classes_each = {each} cannot share"
            f" {len(classes)} classes. Change clients.classes_each or clients.count."
        )
    owners = np.empty(len(labels), dtype=np.int64)
    for position, label in enumerate(classes):
        holders = np.arange(position, count * each, len(classes)) // each
        rows = random.permutation(np.flatnonzero(labels == label))
        owners[rows] = np.resize(holders, len(rows))
    return _rows_by_owner(owners, count)


def proportional(
    labels: Rows,
    domains: NDArray[np.str_],
    holdings: Mapping[str, Holdings],
    random: np.random.Generator,
) -> dict[str, Rows]:
    """Deal test rows as the clients hold training samples: by class, and where known by domain."""
    counts = np.array([each.train for each in holdings.values()])
    owners = np.empty(len(labels), dtype=np.int64)
    for domain in np.unique(domains):
        inside = np.array([domain in each.domains for each in holdings.values()])
        for label in np.unique(labels[domains == domain]):
            rows = random.permutation(np.flatnonzero((domains == domain) & (labels == label)))
            candidates = (counts[:, label] * inside, counts[:, label], np.ones(len(counts)))
            weights = next(each for each in candidates if each.any())
            ends = (weights.cumsum() * len(rows) / weights.sum()).round()
            owners[rows] = np.searchsorted(ends, np.arange(len(rows)), side="right")
    return dict(zip(holdings, _rows_by_owner(owners, len(holdings)), strict=True))


def _natural(by_domain: dict[str, Rows], settings: ClientSettings) -> dict[str, Rows]:
    if len(by_domain) < settings.per_round:
        raise InputError(
            f"The natural partition makes one client of each domain. The data has {len(by_domain)}"
            f" ({', '.join(by_domain)}), but clients.per_round is {settings.per_round}."
        )
    if small := [name for name, rows in by_domain.items() if len(rows) < settings.min_size]:
        raise InputError(
            f"Fewer images than clients.min_size = {settings.min_size}: {', '.join(small)}."
        )
    return by_domain


def _with_few_classes(
    by_domain: dict[str, Rows], labels: Rows, kept: int, seed: int
) -> dict[str, Rows]:
    """Each domain keeps those of its classes that the domains before it have kept least often."""
    random, thinned = np.random.default_rng(derive_seed(seed, "classes kept")), {}
    holders = np.zeros(labels.max() + 1, dtype=np.int64)
    for name, rows in by_domain.items():
        own = random.permutation(np.unique(labels[rows]))
        own = own[np.argsort(holders[own], kind="stable")[:kept]]
        holders[own] += 1
        thinned[name] = rows[np.isin(labels[rows], own)]
    if lost := np.count_nonzero(holders[np.unique(labels)] == 0):
        raise InputError(
            f"With clients.classes_kept = {kept}, none of the {len(by_domain)} domains would hold"
            f" {lost} of the classes. Raise it, or set it to null."
        )
    return thinned


def _deal(
    labels: Rows, count: int, settings: ClientSettings, random: np.random.Generator
) -> list[Rows]:
    numbers = f"{len(labels)} images among {count} clients, {settings.min_size} or more each"
    if len(labels) < count * settings.min_size:
        raise InputError(f"Cannot share {numbers}. Lower clients.count or clients.min_size.")
    for _ in range(MAX_REDRAWS):
        match settings.partition:
            case "dirichlet":
                shares = dirichlet(labels, count, settings.alpha, random)
            case "classes":
                shares = few_classes(labels, count, settings.classes_each, random)
            case _:
                shares = iid(labels, count, random)
        if min(map(len, shares)) >= settings.min_size:
            return shares
    raise InputError(
        f"{MAX_REDRAWS} draws failed to share {numbers}."
        " Lower clients.min_size or clients.count, or make the split less skewed."
    )


def _rows_by_owner(owners: Rows, count: int) -> list[Rows]:
    ends = np.bincount(owners, minlength=count).cumsum()
    return np.split(np.argsort(owners, kind="stable"), ends[:-1])
