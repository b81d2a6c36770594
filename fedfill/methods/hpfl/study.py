"""The plug-ins on the test data, under several conditions. Nothing is chosen by these figures."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch

from fedfill.base.seeds import derive_seed
from fedfill.data.dataset import Dataset
from fedfill.data.holdings import ClientData, Holdings
from fedfill.data.partition import Rows, proportional
from fedfill.methods.hpfl.choice import Rule, choose
from fedfill.methods.hpfl.figures import Row
from fedfill.methods.hpfl.label_shift import with_batch_prior
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.selectors import SELECTORS
from fedfill.methods.hpfl.store import PlugInStore
from fedfill.training.tally import NotFiniteError

BATCH_SIZES = (1, 4, 16, 64)
MIXED_SIZE = 64
NOISES = (0, 1, 10, 100)
MOST_RENOISED = 200
MOST_SCORES = 5000  # for one condition; beyond them, it takes a sample of the batches


class Study:
    def __init__(
        self, store: PlugInStore, test: Dataset, holdings: Mapping[str, Holdings], seed: int
    ) -> None:
        self._store, self._settings, self._seed = store, store.index.settings, seed
        self._random = np.random.default_rng(seed)
        self._features, self._labels = (
            store.backbone.features(test.pixels),
            torch.from_numpy(test.labels),
        )
        self._global = store.logits(None, self._features)
        # Federated heads lean towards recent clients' classes, so the true prior would serve worse.
        self._prior = self._global.softmax(1).mean(0).clamp(min=1e-9)
        shares = proportional(test.labels, test.domains, holdings, self._random)
        self._shares = {name: rows for name, rows in shares.items() if len(rows)}
        self._owners, self._own = np.empty(len(test), object), self._global.clone()
        for name, rows in self._shares.items():
            self._owners[rows] = name
            if name in store.index.plug_ins:
                self._own[rows] = store.logits(name, self._features[rows])

    def headline(self) -> Row:
        return self._selecting(list(self._shares.values()))

    def conditions(self, clients: Mapping[str, ClientData[Dataset]]) -> dict[str, Row]:
        shares, store, rule = list(self._shares.values()), self._store, self._store.index.rule
        whole, rows = self._some(shares), {}
        for size in BATCH_SIZES:
            rows[f"batches of {size}"] = self._selecting(self._cut(shares, size))
        for title, count in {"2": 2, "4": 4, "all": len(shares)}.items():
            groups = np.array_split(
                self._random.permutation(len(shares)), max(1, len(shares) // count)
            )
            pooled = [np.concatenate([shares[place] for place in group]) for group in groups]
            row = self._selecting(self._cut(pooled, MIXED_SIZE))
            rows[f"{MIXED_SIZE} mixed from {title} clients"] = row.model_copy(
                update={"selection_accuracy": None}
            )
        rows |= self._by_noise(whole, {n: clients[n].train for n in store.in_use() if n in clients})
        for name in SELECTORS:
            rows[f"selector {name}"] = self._selecting(
                whole, rule=rule.model_copy(update={"selector": name})
            )
        owners = [self._owners[batch[0]] for batch in whole]
        rows["selector oracle"] = self._row(
            whole, [n if n in store.index.plug_ins else None for n in owners]
        )
        rows["selector random"] = self._row(
            whole, self._random.choice(store.in_use(), len(whole)).tolist()
        )
        return rows

    def _selecting(
        self,
        batches: Sequence[Rows],
        markers: Iterable[tuple[str, Marker]] | None = None,
        rule: Rule | None = None,
        noise: float | None = None,
    ) -> Row:
        queries, settings = [self._features[rows] for rows in batches], self._settings
        if settings.selection == "server":
            noise = settings.noise if noise is None else noise
            queries = [
                Marker.of(each, noise, settings.marker_rows, self._seed + place).rows
                for place, each in enumerate(queries)
            ]
        choices = choose(queries, markers or self._store.markers(), rule or self._store.index.rule)
        return self._row(batches, [choice.plug_in for choice in choices])

    def _row(self, batches: Sequence[Rows], chosen: Sequence[str | None]) -> Row:
        rows, answers = np.concatenate(batches), self._global.clone()
        for name in set(filter(None, chosen)):
            served = np.concatenate(
                [b for b, each in zip(batches, chosen, strict=True) if each == name]
            )
            answers[served] = self._store.logits(name, self._features[served])
        adapted = torch.cat([with_batch_prior(self._global[each], self._prior) for each in batches])
        wanted = [self._store.stands_for(self._owners[batch[0]]) for batch in batches]

        def accuracy(scores: torch.Tensor) -> float:
            if not scores.isfinite().all():
                raise NotFiniteError.at("with a plug-in on the test data")
            return int((scores.argmax(1) == self._labels[rows]).sum()) / len(rows)

        return Row(
            batches=len(batches),
            gfl_gm=accuracy(self._global[rows]),
            gfl_prior=accuracy(adapted),
            gfl_pm=accuracy(answers[rows]),
            pfl_pm=accuracy(self._own[rows]),
            selection_accuracy=fmean(a == b for a, b in zip(chosen, wanted, strict=True)),
            fallback=fmean(each is None for each in chosen),
        )

    def _by_noise(self, batches: Sequence[Rows], data: Mapping[str, Dataset]) -> dict[str, Row]:
        """It needs the clients' clean features, which only a simulation has, all in memory."""
        if not 0 < len(data) <= MOST_RENOISED:
            return {}
        clean = {name: self._store.backbone.features(own.pixels) for name, own in data.items()}
        rows, most = {}, self._settings.marker_rows
        for noise in NOISES:
            markers = {
                n: Marker.of(clean[n], noise, most, derive_seed(self._seed, n)) for n in clean
            }
            rule = Rule.of(((markers[name], len(data[name])) for name in data), self._settings)
            rows[f"noise {noise}"] = self._selecting(batches, markers.items(), rule, noise)
        return rows

    def _cut(self, sets: Iterable[Rows], size: int) -> list[Rows]:
        """Batches of about that size. A smaller set is one batch."""
        parts = (np.array_split(self._random.permutation(s), max(1, len(s) // size)) for s in sets)
        return self._some([batch for part in parts for batch in part])

    def _some(self, batches: list[Rows]) -> list[Rows]:
        most = max(20, MOST_SCORES // len(self._store.in_use()))
        return [batches[place] for place in sorted(self._random.permutation(len(batches))[:most])]
