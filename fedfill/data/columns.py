"""What a table's columns are, by the usual names and by `data.columns`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedfill.base.errors import InputError
from fedfill.data.entry import NO_DOMAIN, Side
from fedfill.data.layout import most
from fedfill.data.listing import Listing
from fedfill.data.modality import WrongKindError
from fedfill.data.names import SIDES, respelling, side_named, words_of
from fedfill.data.patients import is_placeholder
from fedfill.data.tables import NO_SAMPLE, IsHeader, Table
from fedfill.data.upper_folders import PERSON
from fedfill.settings.data import Reading

# By role, the usual names. Of several in one table, the first counts.
Names = Mapping[str, Sequence[str]]

GROUPINGS: Names = {
    "site": ("domain", "site", "site_id", "hospital", "hospital_id", "institution"),
    "patient": (
        *("group", "patient", "patient_id", "patient_no", "patient_number", "mrn", "subject_id"),
        *("participant", "participant_id", "case_id", "lesion_id", "group_id"),
    ),
    "split": ("split", "data_split", "dataset_split"),
}
# As R, pandas, SQL and spreadsheets write an empty cell. `None` and `na` may be classes.
EMPTY = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"}

# An unused column is asked about if its name ends in one of these.
PEOPLE = {"patient", "pat", "pt", "pid", "subject", "person", "participant", "donor", "mrn"}
PEOPLE |= {"speaker", "writer", "author", "user", "individual", "animal", "case"}
GATHERINGS = {"site", "center", "centre", "clinic", "hospital", "institution", "client", "scanner"}
GATHERINGS |= {"study", "series", "exam", "visit", "session", "slide", "lesion", "video", "fold"}
GATHERINGS |= {"recording", "accession", "specimen", "source", "cohort", "split", "partition"}
IDS = {"id", "uid", "no", "nr", "num", "number", "code", "key", "name"}
FLAGS = {"0", "1", "True", "False", "true", "false", "TRUE", "FALSE"}
LOOKED_AT = 200  # cells of any other column


@dataclass(frozen=True)
class Groupings:
    """By row."""

    sites: Sequence[str]
    patients: Sequence[str | None]
    sides: Sequence[Side | None]


class Columns:
    """A table's columns by role. They are entered in the listing's account."""

    def __init__(self, table: Table, listing: Listing, names: Names, needed: Sequence[str]) -> None:
        self._table, self._listing = table, listing
        self.places = _places(table.header, names, listing.rules, table.url)
        self.used = set(self.places.values())
        self.require(names, needed)
        roles = {at: role for role, at in self.places.items()}
        for at, name in enumerate(table.header):
            if name.strip():
                listing.columns[name.strip()] = roles.get(at, "ignore")
            listing.applied.add(f"columns {column_key(name)}")
        for aside in table.asides:
            listing.ignore(NO_SAMPLE, aside, is_sample=False)

    def require(self, names: Names, needed: Sequence[str]) -> None:
        if lacking := [role for role in needed if role not in self.places]:
            url, has = self._table.url, ", ".join(filter(None, self._table.header[:20]))[:300]
            raise WrongKindError(
                f"{url} needs a column called {' or '.join(names[lacking[0]][:3])}. It has:"
                f" {has or 'none'}. If one of those is it, set data.columns to"
                f" {{NAME: {lacking[0]}}}."
            )

    def exact(self, role: str) -> Sequence[str]:
        return self.cells(self.places[role])

    def cells(self, at: int) -> Sequence[str]:
        if (cells := self._table.cells(at)) is None:
            name = self._table.header[at]
            raise InputError(f"{self._table.url}: the {name} column must hold one name per row.")
        return cells

    def text(self, role: str) -> list[str]:
        """Two cells must not differ by a space that only looks alike, as paths may."""
        return [cell.replace("\N{NO-BREAK SPACE}", " ") for cell in self.exact(role)]

    def names(self, role: str) -> list[str]:
        spelling = respelling(cells := self.text(role), self._listing.declared)
        return [sys.intern(spelling.get(cell, cell)) for cell in cells]

    def groupings(self, labels: Sequence[str]) -> Groupings:
        """Rows without a label are left out, and so need no split."""
        sites, patients, splits = (
            self.names(role) if role in self.places else [""] * len(labels) for role in GROUPINGS
        )
        nobody = set(filter(is_placeholder, set(patients)))
        found = Groupings(
            [site or NO_DOMAIN for site in sites],
            [None if name in nobody else name for name in patients],
            [side_named(name) for name in splits],
        )
        if "split" in self.places:
            self._require_sides(found.sides, labels, splits)
        told = set(map(column_key, self._listing.rules.columns))
        for at, name in enumerate(self._table.header):
            if at not in self.used and column_key(name) not in told:
                self._doubt(at, labels, found)
        return found

    def _require_sides(
        self, sides: Sequence[Side | None], labels: Sequence[str], cells: Sequence[str]
    ) -> None:
        for row, side in enumerate(sides):
            if labels[row] and not side:
                name = self._table.header[self.places["split"]]
                raise InputError(
                    f"{self._table.where(row)} has the {name} '{cells[row][:40]}', and not train,"
                    f" validation or test. Mend it, or set data.columns to {{{name}: ignore}}."
                )

    def _doubt(self, at: int, labels: Sequence[str], used: Groupings) -> None:
        name = self._table.header[at].strip()
        if (cells := self._table.cells(at)) and _is_grouping(name, cells, labels, used):
            self._listing.doubts.append(
                f"The column {name or at + 1} in {self._table.url} looks like a grouping, and is"
                f" not used. Set data.columns to {{{name}: ROLE}}, with patient to keep each value"
                " on one side of every split, or with site, split or ignore."
            )


def column_key(name: str) -> str:
    return "".join(words_of(name))


def header_test(names: Names, needed: Sequence[str], told: Mapping[str, str]) -> IsHeader:
    by_role = [
        {*map(column_key, [*names[role], *(name for name in told if told[name] == role)])}
        for role in needed
    ]
    return lambda cells: all(not keys.isdisjoint(map(column_key, cells)) for keys in by_role)


def _places(header: Sequence[str], names: Names, rules: Reading, url: str) -> dict[str, int]:
    keys = list(map(column_key, header))
    said = {column_key(name): role for name, role in rules.columns.items()}
    places = {}
    for role, usual in names.items():
        own = [at for at, key in enumerate(keys) if said.get(key) == role]
        free = (key for key in map(column_key, usual) if key in keys and key not in said)
        if not own and (first := next(free, None)):
            own = [at for at, key in enumerate(keys) if key == first]
        if len(own) > 1 and not (role == "label" and rules.multi_label):
            one, other = (header[at] for at in own[:2])
            advice = ", or set data.multi_label to true" * (role == "label")
            raise InputError(
                f"{url} has two columns for the {role}: {one} and {other}. Keep one{advice}."
            )
        if own:
            places[role] = own[0]
    for name, key in zip(header, keys, strict=True):
        if (role := said.get(key, "ignore")) not in (*names, "ignore"):
            raise WrongKindError(f"data.columns calls {name} the {role}, which {url} cannot use.")
    return places


def _is_grouping(name: str, cells: Sequence[str], labels: Sequence[str], used: Groupings) -> bool:
    """Whether rows that belong together by this column could be parted, or a split overlooked."""
    words, values = words_of(name), set(cells) - EMPTY
    some = [cell for cell in cells[:: 1 + len(cells) // LOOKED_AT] if cell]
    if len(values) < 2 or _decides(used.sites, cells):
        return False
    is_flag = len(words) <= 2 and not SIDES.keys().isdisjoint(words) and values <= FLAGS
    if is_flag or most([len(cell) < 20 and side_named(cell) for cell in some]):
        return not any(used.sides)
    if all(used.patients) and _decides(cells, used.patients):
        return False
    noun = words[-2] if words[1:] and words[-1] in IDS else "".join(words[-1:]).removesuffix("id")
    repeats = len(values) < sum(cell not in EMPTY for cell in cells)
    if noun in PEOPLE or "".join(words) in PEOPLE:  # the test data may have them again
        return True
    if not repeats or _decides(labels, cells):
        return False
    is_id = words[-1:] in (["id"], ["uid"])
    return noun in GATHERINGS or is_id or most(list(map(PERSON.match, some)))


def _decides(these: Sequence[object], those: Sequence[object]) -> bool:
    """Whether each of `these` goes with a single one of `those`."""
    return len(set(zip(these, those, strict=True))) == len(set(these))
