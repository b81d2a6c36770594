"""How far a real site's counts are believed. They are its weight in every average."""

from collections.abc import Mapping
from statistics import median_high

from fedfill.base import incidents
from fedfill.engine.client import Reply
from fedfill.engine.payload import Counted
from fedfill.engine.run import Opened
from fedfill.engine.transports.protocol import Enrolment
from fedfill.engine.validation import TEST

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

    def hold(self, run: Opened, name: str, operation: str, reply: Reply) -> Reply | None:
        """The reply as far as it is believed. Scores of too many images are of no use at all."""
        max_count = run.settings.server.max_count
        scorable = self._tested if operation == TEST.name else self._held_back
        if (scored := reply.scored()) > (most := believed(name, scorable, max_count)):
            why = _why(scorable[name], most)
            incidents.report(f"{name}'s scores of {scored:,} images were discarded: {why}.")
            return None
        if not isinstance(reply, Counted):
            return reply
        real = believed(name, self._trained, max_count)
        if reply.count <= real:
            return reply
        sent = sum(len(each.pool.delivered.get(name, ())) for each in run.folder.manifests())
        if (count := reply.count) <= real + sent:
            return reply
        why = _why(self._trained[name], real)
        incidents.report(f"{name} claimed {count:,} images, and counts for {real + sent:,}: {why}.")
        return reply.but(count=real + sent)


def believed(name: str, declared: Mapping[str, int], max_count: int | None) -> int:
    """What it declared, unless that is absurd beside the others. Then it equals their largest."""
    if declared[name] <= ABSURD_RATIO * SMALLEST_YARDSTICK:  # whatever the others have
        return declared[name]
    others = [count for other, count in declared.items() if other != name and count]
    if not others:
        return declared[name]
    ceiling = max(ABSURD_RATIO * max(median_high(others), SMALLEST_YARDSTICK), max_count or 0)
    if declared[name] <= ceiling:
        return declared[name]
    return max_count or max(count for count in others if count <= ceiling)


def _why(declared: int, believed: int) -> str:
    if declared == believed:
        return f"it declared {declared:,} on joining"
    return (
        f"the {declared:,} that it declared are over {ABSURD_RATIO} times what other sites have."
        " If that is true, set server.max_count to its size"
    )
