"""Which of a round's updates may count."""

from collections.abc import Callable

from fedfill.federation.round import Mail, Round
from fedfill.federation.sites import quorum
from fedfill.storage.message import Message
from fedfill.training.aggregation import find_fault
from fedfill.training.classifier import Weights

MAX_NAME_SHOWN = 200  # a site chooses the names of its tensors

# The usable updates in client order, and why each of the others is not.
Screened = tuple[Mail, dict[str, str]]


def screen(at: Round, updates: Mail, expected: Weights) -> Screened:
    def fault(update: Message) -> str | None:
        if update.fields["count"] < 1:
            return "its privacy budget is spent" if update.fields.get("privacy") else "no images"
        return find_fault(update.tensors, expected)

    return screen_by(at, updates, fault)


def screen_by(at: Round, updates: Mail, fault: Callable[[Message], str | None]) -> Screened:
    usable = {}
    excluded = {name: "no update came" for name in at.opening().cohort if name not in updates}
    for name, key in sorted(updates.items()):
        if found := fault(at.read(key)):
            excluded[name] = found[:MAX_NAME_SHOWN]
        else:
            usable[name] = key
    if len(usable) < (needed := quorum(at.run)):
        return {}, excluded | dict.fromkeys(usable, f"too few updates for the quorum of {needed}")
    return usable, excluded
