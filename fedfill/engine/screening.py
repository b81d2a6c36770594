"""Which of a round's updates may count."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from fedfill.engine.round import Round
from fedfill.engine.sums.summation import Total

MAX_NAME_SHOWN = 200  # a site chooses the names of its tensors

Update = TypeVar("Update")


def screen(
    r: Round, updates: Mapping[str, Update], fault: Callable[[Update], str | None]
) -> list[str]:
    """The clients with a usable update, in order. The manifest names the others, and why."""
    excluded = {name: "no update came" for name in r.cohort if name not in updates}
    faults = {name: fault(update) for name, update in updates.items()}
    excluded |= {name: found[:MAX_NAME_SHOWN] for name, found in faults.items() if found}
    usable = [name for name, found in faults.items() if not found]
    return _settle(r, usable, excluded)


def screen_total(r: Round, total: Total[Any], fault: str | None = None) -> list[str]:
    """Likewise where only a sum came, whose fault is that of all in it."""
    excluded = {name: total.left_out.get(name, "no update came") for name in r.cohort}
    excluded = {name: why for name, why in excluded.items() if name not in total.members}
    if fault:
        return _settle(r, [], excluded | dict.fromkeys(total.members, fault))
    return _settle(r, list(total.members), excluded)


def _settle(r: Round, usable: list[str], excluded: dict[str, str]) -> list[str]:
    needed = r.run.transport.quorum(of_all=len(r.cohort) > r.settings.clients.per_round)
    if len(usable) < needed:
        excluded |= dict.fromkeys(usable, f"too few updates for the quorum of {needed}")
        usable = []
    r.draft.excluded, r.draft.skipped = excluded, not usable
    return usable
