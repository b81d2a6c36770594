"""Several labels for a file: in one cell, as a list, or with a column for each."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from fedfill.base.errors import InputError
from fedfill.data.columns import EMPTY, GATHERINGS, IDS, PEOPLE, Columns, Names, column_key
from fedfill.data.layout import most
from fedfill.data.listing import Listing
from fedfill.data.modality import WrongKindError
from fedfill.data.names import SIDES, tidy_name, words_of
from fedfill.data.tables import Table

LabelSet = tuple[str, ...] | None  # None where a row's labels are not known

SETTING = "set data.multi_label to true"
NO_FINDING = {"nofinding", "nofindings", "nolabel", "none"}
BRACKETED = re.compile(r"[\[({](.*)[])}]", re.DOTALL)
QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
PRESENT, ABSENT, UNCERTAIN = "present", "absent", "uncertain"
MARKS = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), PRESENT),
    **dict.fromkeys(("0", "0.0", "false", "no", *map(str.casefold, EMPTY)), ABSENT),
    **dict.fromkeys(("-1", "-1.0"), UNCERTAIN),
}
# Columns of 0 and 1 that say nothing of the picture.
NO_LABELS = {*SIDES, *PEOPLE, *IDS, "site", "hospital", "fold", "split", "sex", "gender"}


class SeveralLabelsError(WrongKindError):
    """The data has no other reading, and `data.multi_label` is not set."""


class LabelColumns(Columns):
    """A table's columns, where a row may have any number of labels."""

    def __init__(self, table: Table, listing: Listing, names: Names) -> None:
        super().__init__(table, listing, names, ["file"])
        told = {column_key(name): role for name, role in listing.rules.columns.items()}
        roles = [told.get(column_key(name)) for name in table.header]
        self._marks = [at for at, role in enumerate(roles) if role == "label"]
        if "label" not in self.places:
            self._marks = [at for at in marking(table) if at not in self.used and not roles[at]]
        elif len(self._marks) == 1:
            self._marks = []
        if not self._marks:
            self.require(names, ["label"])
        self.used.update(self._marks)
        listing.columns |= {table.header[at].strip(): "label" for at in self._marks}
        listing.marked.update(table.header[at] for at in self._marks)

    def label_sets(self) -> list[LabelSet]:
        rows = self._marked() if self._marks else self._listed(self.places["label"])
        declared, nothing = self._listing.declared, Counter[str]()

        def settled(names: Sequence[str]) -> tuple[str, ...]:
            own = set(map(tidy_name, names)) - {""}
            nothing.update(void := {name for name in own - declared if is_no_finding(name)})
            return tuple(sorted(own - void))

        sets = [None if names is None else settled(names) for names in rows]
        for name, count in nothing.items():
            self._listing.remarks[f"{name} is read as no label"] += count
        return sets

    def _listed(self, at: int) -> Sequence[Sequence[str] | None]:
        if (lists := self._table.lists(at)) is not None:
            return _unless_hot(lists)
        cells, declared = self.names("label"), self._listing.declared
        distinct = set(cells) - declared
        bare = [cell for cell in distinct if not BRACKETED.fullmatch(cell)]
        mark = next((mark for mark in "|;," if any(mark in cell for cell in bare)), "|")
        parts: dict[str, list[str] | None] = {cell: _parts(cell, mark) for cell in distinct}
        # A table that has its own word for no label means something else by an empty cell.
        has_a_word = any(all(map(is_no_finding, own or ())) for c, own in parts.items() if c)
        parts |= dict.fromkeys(distinct & (EMPTY | {"?"}))
        if not has_a_word and "" in distinct:
            parts[""] = []
            self._listing.remarks["An empty cell is read as no label"] += cells.count("")
        return _unless_hot([parts.get(cell, [cell]) for cell in cells])

    def _marked(self) -> list[list[str] | None]:
        rule, names = self._listing.rules.uncertain, [self._table.header[at] for at in self._marks]
        rows: list[list[str] | None] = []
        for row, marks in enumerate(zip(*map(self._marks_in, self._marks), strict=True)):
            if UNCERTAIN in marks and not rule:
                raise InputError(
                    f"{self._table.where(row)} has -1 for {names[marks.index(UNCERTAIN)]}, which"
                    " often means uncertain. Set data.uncertain to present, to absent, or to skip,"
                    " which leaves such rows out."
                )
            if UNCERTAIN in marks:
                how = "leaves its row out" if rule == "skip" else f"is read as {rule}"
                self._listing.remarks[f"-1 {how}"] += marks.count(UNCERTAIN)
            read = [rule if mark == UNCERTAIN else mark for mark in marks]
            own = [name for name, mark in zip(names, read, strict=True) if mark == PRESENT]
            rows.append(None if "skip" in read else own)
        return rows

    def _marks_in(self, at: int) -> list[str]:
        name, cells = self._table.header[at].strip(), self.cells(at)
        for row, cell in enumerate(cells):
            if cell.casefold() not in MARKS:
                raise InputError(
                    f"{self._table.where(row)} has '{cell[:40]}' for the label {name}, and not 1,"
                    f" 0 or -1. Mend it, or set data.columns to {{{name}: ignore}}."
                )
        if blank := sum(cell in EMPTY for cell in cells):
            self._listing.remarks["An empty cell is read as absent"] += blank
        return [MARKS[cell.casefold()] for cell in cells]


def marking(table: Table) -> list[int]:
    """The columns that seem to say of one label whether each row has it."""

    def marks(at: int) -> bool:
        words = words_of(table.header[at])
        if not words or not NO_LABELS.isdisjoint(words) or "".join(words) in GATHERINGS:
            return False
        filled = [cell.casefold() for cell in table.cells(at) or () if cell not in EMPTY]
        return bool(filled) and most([cell in MARKS for cell in filled])

    return list(filter(marks, range(len(table.header))))


def refuse_several(table: Table, columns: Columns) -> None:
    """For a run that expects one label in each row."""
    if (at := columns.places.get("label")) is not None and table.lists(at) is not None:
        raise SeveralLabelsError(
            f"{table.url}: the {table.header[at]} column must hold one name per row, and holds"
            f" lists. If a file may have several labels, {SETTING}."
        )
    if at is None and len(marks := marking(table)) > 1:
        is_all = len({*marks, *columns.used}) == len(table.header)  # else another may be the label
        raise (SeveralLabelsError if is_all else WrongKindError)(
            f"{table.url} needs a column called label, or a single 1 in each row. If columns such"
            f" as {table.header[marks[0]]} and {table.header[marks[1]]} are labels, of which a file"
            f" may have several, {SETTING}. Or set data.columns to {{NAME: label}}."
        )


def refuse_combinations(listing: Listing) -> None:
    """A comma or a space may also be part of a single name."""
    if not listing.columns:
        return
    labels = {name for entry in listing.entries for name in entry.classes}

    def parts(label: str, marks: str) -> list[bool]:
        pieces = re.split(f"[{marks}]", label)
        return [piece.strip() in labels for piece in pieces] if pieces[1:] else [False]

    unsure = sorted(labels - listing.declared)
    spaced = [label for label in unsure if all(parts(label, " "))]
    for label in unsure:
        is_list = re.search(r"\w\s*\|\s*\w|^[\[({].*(,|' ').*[])}]$", label)
        if is_list or any(parts(label, ";")) or all(parts(label, ",+/&")) or label in spaced[1:]:
            is_set = listing.rules.multi_label
            kind = SeveralLabelsError if not is_set and _recur(unsure, labels) else InputError
            raise kind(
                f"{listing.source} has several labels in one cell, as in {label}. If a file may"
                f" have several, {'put | between them' if is_set else SETTING}. If each"
                " combination is a class of its own, name them in data.classes."
            )


def require_columns(listing: Listing, labels: Iterable[str]) -> None:
    """A label that nobody looked for is not absent."""
    marked = set(map(column_key, listing.marked))
    if marked and (unasked := [name for name in labels if column_key(name) not in marked]):
        raise InputError(
            f"{listing.source} has a column for each label, but none for {', '.join(unasked[:20])}."
            " If no file has such a label, add a column of 0. If nobody looked for it, a model of"
            " that label can neither learn from these files nor be scored on them."
        )


def is_no_finding(name: str) -> bool:
    return column_key(name) in NO_FINDING


def _recur(cells: Sequence[str], labels: Collection[str]) -> bool:
    """Whether several cells are lists of names that other cells have too. One may be a name."""
    pieces = {label: {piece.strip() for piece in _parts(label, "|")} for label in labels}
    counts = Counter(piece for own in pieces.values() for piece in own)
    lists = (pieces[cell] for cell in cells if len(pieces[cell]) > 1)
    return sum(all(counts[piece] > 1 for piece in own) for own in lists) > 1


def _parts(cell: str, mark: str) -> list[str]:
    """Between brackets, as Python, NumPy, JSON and PostgreSQL write lists."""
    if not (inside := BRACKETED.fullmatch(cell)):
        return cell.split(mark)
    if re.fullmatch(r"[\s,]*", QUOTED.sub("", inside[1])):
        return ["".join(name) for name in QUOTED.findall(inside[1])]
    is_numbers = re.fullmatch(r"[\d\s.]*", inside[1])
    return [name.strip(' "') for name in inside[1].split(None if is_numbers else ",")]


def _unless_hot(rows: Sequence[Sequence[str] | None]) -> Sequence[Sequence[str] | None]:
    """Lists such as [0, 1, 1] have a place for each label, whose name is then its number."""
    known = [[name.removesuffix(".").removesuffix(".0") for name in row] for row in rows if row]
    is_even = len({*map(len, known)}) == 1 and len(known[0]) > 1
    if not is_even or any({*row} - {"0", "1"} for row in known):
        return rows
    return [row and [str(at) for at, mark in enumerate(row) if float(mark)] for row in rows]
