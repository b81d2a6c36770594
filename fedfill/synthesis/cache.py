"""Results that cost time or money, kept by their inputs so that nothing is bought twice."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel

from fedfill.base.progress import track
from fedfill.storage.store import Store

Request = TypeVar("Request", bound=BaseModel)
Result = TypeVar("Result", bound=BaseModel)


class Batch(BaseModel, Generic[Result]):
    format: Literal[1] = 1
    round: int
    results: dict[str, Result]


class Cache(Generic[Result]):
    """Each batch is stored whole or not at all.

    A model's rounding depends on what else is in its batch. After a crash the missing requests
    fall into the same batches as before, and so get the same results.
    """

    def __init__(self, store: Store, batch_type: type[Batch[Result]], round_number: int) -> None:
        self._store, self._batch_type, self._round = store, batch_type, round_number
        self._batches = list(store.load_all(batch_type).values())

    def fetch(
        self,
        requests: Sequence[Request],
        buy: Callable[[Sequence[Request]], list[Result]],
        batch_size: int,
        concurrency: int,
        doing: str,
    ) -> list[Result]:
        known = {key: result for batch in self._batches for key, result in batch.results.items()}
        wanted = {_key(request): request for request in requests}
        missing = [key for key in wanted if key not in known]
        groups = [missing[i : i + batch_size] for i in range(0, len(missing), batch_size)]

        def buy_and_keep(keys: list[str]) -> Batch[Result]:
            results = dict(zip(keys, buy([wanted[key] for key in keys]), strict=True))
            batch = self._batch_type(round=self._round, results=results)
            self._store.save(f"{self._round:04}-{keys[0]}.json", batch)
            return batch

        with ThreadPoolExecutor(concurrency) as threads:
            # A local model stays on this thread, whose share of the CPU is fixed.
            bought = (threads.map if concurrency > 1 else map)(buy_and_keep, groups)
            for batch in track(bought, doing, len(groups)):
                self._batches.append(batch)
                known |= batch.results
        return [known[_key(request)] for request in requests]

    def has(self, request: BaseModel) -> bool:
        key = _key(request)
        return any(key in batch.results for batch in self._batches)

    def bought_this_round(self) -> list[Result]:
        """Includes what an interrupted try of the round bought."""
        return [r for b in self._batches if b.round == self._round for r in b.results.values()]


def _key(request: BaseModel) -> str:
    return hashlib.sha256(request.model_dump_json().encode()).hexdigest()[:24]
