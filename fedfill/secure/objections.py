"""Why a site stays out of a sum. Only the word leaves it."""

from collections.abc import Sequence
from typing import Literal

Objection = Literal[
    "nothing",
    "policy",
    "budget",
    "partners",
    "stranger",
    "repeat",
    "unsound",
    "overflow",
    "protocol",
]
OBJECTIONS: dict[Objection, str] = {
    "nothing": "it has no samples to add",
    "policy": "its policy forbids it",
    "budget": "its privacy budget is spent",
    "partners": "it would have too few partners or samples beside it, by secure.least_partners and"
    " least_count in its policy",
    "stranger": "a partner's key is not one that its policy lists under secure.partners",
    "repeat": "the same sum was made before, over other sites or data",
    "unsound": "what it computed is not finite",
    "overflow": "its numbers are too large for a secure sum",
    "protocol": "a step came twice, out of turn, or with wrong keys",
}


class ObjectionError(Exception):
    def __init__(self, objection: Objection, exposed: Sequence[str] = ()) -> None:
        super().__init__(OBJECTIONS[objection])
        self.objection, self.exposed = objection, list(exposed)
