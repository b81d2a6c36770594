"""How far a real site's counts are believed. They are its weight in every average."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median_high

from pydantic import BaseModel

from fedfill import incidents
from fedfill.federation.run import Run
from fedfill.federation.terms import Enrolment
from fedfill.storage.message import Message
from fedfill.training.tally import Tally

TEST = "test"  # the one operation that scores a site's test part
ABSURD_RATIO = 300  # honest sites may differ a hundredfold
SMALLEST_YARDSTICK = 20  # or a site could discredit another by declaring one image


class Claims:
    """What sites declared on joining, to which their later replies are held."""

    def __init__(self) -> None:
        self._trained: dict[str, int] = {}
        self._held_back: dict[str, int] = {}
        self._tested: dict[str, int] = {}

    def note(self, name: str, enrolment: Enrolment) -> None:
        self._trained[name], self._held_back[name] = enrolment.count, enrolment.holdings.validation
        self._tested[name] = enrolment.holdings.test or 0

    def hold(self, run: Run, name: str, operation: str, reply: Message) -> Message | None:
        """The reply as far as it is believed. Scores of too many images are of no use at all."""
        fields = run.method.replies[operation].model_validate(reply.fields)
        max_count = run.settings.server.max_count
        scorable = self._tested if operation == TEST else self._held_back
        if (scored := _scored(fields)) > (most := believed(name, scorable, max_count)):
            why = _why(scorable[name], most)
            incidents.report(f"{name}'s scores of {scored:,} images were discarded: {why}.")
            return None
        real = believed(name, self._trained, max_count)
        sent = sum(len(each.pool.delivered.get(name, ())) for each in run.folder.manifests())
        if (count := getattr(fields, "count", 0)) <= real + sent:
            return reply
        why = _why(self._trained[name], real)
        incidents.report(f"{name} claimed {count:,} images, and counts for {real + sent:,}: {why}.")
        return replace(reply, fields=reply.fields | {"count": real + sent})


def believed(name: str, declared: Mapping[str, int], max_count: int | None) -> int:
    """What it declared, unless that is absurd beside the others. Then it equals their largest."""
    others = [count for other, count in declared.items() if other != name and count]
    if not others:
        return declared[name]
    ceiling = max(ABSURD_RATIO * max(median_high(others), SMALLEST_YARDSTICK), max_count or 0)
    if declared[name] <= ceiling:
        return declared[name]
    return max_count or max(count for count in others if count <= ceiling)


def _scored(fields: BaseModel) -> int:
    """The most held-back samples that any score in a reply rests on."""
    own = dict(fields)
    tallies = [own.get("held_back"), *own.get("tallies", {}).values()]
    return max([own.get("seen", 0), *(sum(t.seen) for t in tallies if isinstance(t, Tally))])


def _why(declared: int, believed: int) -> str:
    if declared == believed:
        return f"it declared {declared:,} on joining"
    return (
        f"the {declared:,} that it declared are over {ABSURD_RATIO} times what other sites have."
        " If that is true, set server.max_count to its size"
    )
