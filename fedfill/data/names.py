"""Names as people type them: of classes, sites, columns and splits."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

from fedfill.base.errors import InputError
from fedfill.data.entry import Side

SIDES: dict[str, Side] = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout"), "test"),
}
WHOLE_NUMBER = re.compile(r"(-?\d+)(?:[.,]0+)?(?:[eE][+-]0+)?")


def tidy_name(name: str) -> str:
    """macOS stores accents decomposed, and other systems composed."""
    return unicodedata.normalize("NFC", name.strip())


def words_of(name: str) -> list[str]:
    """Those of `PatientID`, `patient_id` and `Patient id.` are the same."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+|\d+", parted.casefold())


@lru_cache(maxsize=4096)
def side_named(name: str) -> Side | None:
    """The side that `test`, `seg_test` or `Test Set` speaks of."""
    sides = {SIDES.get(word.removesuffix("set")) for word in words_of(name)} - {None}
    return sides.pop() if len(sides) == 1 else None


def respelling(names: Iterable[str], known: Collection[str] = ()) -> dict[str, str]:
    """Where `1.0` stands beside `1`, the one of them that is known, or else the shorter."""
    names, chosen = set(names), dict[str, str]()
    for name in (*known, *sorted(names, key=lambda name: (len(name), name))):
        if number := WHOLE_NUMBER.fullmatch(name):
            chosen.setdefault(number[1], name)
    numbers = filter(None, map(WHOLE_NUMBER.fullmatch, names - set(known)))
    return {each[0]: chosen[each[1]] for each in numbers if chosen[each[1]] != each[0]}


def refuse_twins(plural: str, names: Iterable[str], meant: Collection[str] = ()) -> None:
    """Two that are both `meant` may differ in anything but their case."""
    seen: dict[str, list[str]] = {}
    for name in sorted(set(names)):
        for other in (twins := seen.setdefault(_likeness(name), [])):
            if other.casefold() == name.casefold() or not (name in meant and other in meant):
                raise InputError(
                    f"The {plural} {other} and {name} differ only in their spelling. Spell them"
                    " alike if they are one, and further apart if they are two."
                )
        twins.append(name)


def _likeness(name: str) -> str:
    """Signs count, as in `A+` and `A-`, and so do accents."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    folded = "".join(each for each in folded if unicodedata.category(each) != "Cf")
    folded = re.sub(r"(?<=[^\W\d])[\s._-]+(?=\w)|(?<=\d)[\s._-]+(?=[^\W\d])", "", folded)
    return re.sub(r"^0+(?=\d+$)|(?<=\w)\.$", "", folded)


def in_table_order(classes: Sequence[str]) -> list[str]:
    """2 before 10, unless someone chose the order. A model's outputs keep their own."""

    def by_value(name: str) -> list[str | tuple[int, str]]:
        parts = enumerate(re.split(r"0*(\d+)", name))
        return [(len(part), part) if place % 2 else part for place, part in parts]

    return sorted(classes, key=by_value) if list(classes) == sorted(classes) else list(classes)
