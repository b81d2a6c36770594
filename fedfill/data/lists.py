"""Tables of files and their labels: CSV, JSON or Parquet, by one set of names."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from fedfill.base.errors import InputError
from fedfill.data.columns import EMPTY, GROUPINGS, Columns, Names, header_test
from fedfill.data.entry import Content, Entry, Side, text_of_labels
from fedfill.data.files import File, whole_url
from fedfill.data.finding import Finder
from fedfill.data.label_sets import SETTING, LabelColumns, LabelSet, refuse_several
from fedfill.data.layout import most
from fedfill.data.listing import Listing
from fedfill.data.modality import Modality
from fedfill.data.tables import IsHeader, Table, read_table

NEEDED = ("file", "label")
PATHS = ("path", "file", "file_name", "file_path")
LABELS = (
    *("label", "class", "labels", "fine_label", "class_name", "diagnosis", "dx", "category"),
    *("finding_labels", "target"),
)
UNLABELLED, UNKNOWN = "have no label", "have labels that are not known"
PATIENT_FOLDER = re.compile(r"(?:^|[/\\])(patient\d+)[/\\]")  # all that CheXpert's lists say of it


def names_for(kind: Modality) -> Names:
    own = (kind.name, *kind.other_columns)
    longer = (f"{name}_{end}" for end in ("path", "file", "name", "id", "index") for name in own)
    files = (*PATHS, *own, *longer, "fname", "slice_file_name", "isic_id", "id_code", "id")
    return {"file": files, "label": LABELS, **GROUPINGS}


def header_test_for(listing: Listing, needed: Sequence[str]) -> IsHeader:
    return header_test(names_for(listing.kind), needed, listing.rules.columns)


def open_list(file: File, listing: Listing, needed: Sequence[str] = NEEDED) -> Table:
    return read_table(file, header_test_for(listing, needed))


def listed_files(file: File, listing: Listing) -> list[File]:
    """With or without labels."""
    table = open_list(file, listing, ["file"])
    paths = Columns(table, listing, names_for(listing.kind), ["file"]).exact("file")
    _require_files(table, paths, range(len(paths)))
    finder = Finder(table.url, listing)
    return [file for file in finder.find(paths) if listing.passes(finder.inside(file))]


def labelled_columns(table: Table, listing: Listing, names: Names) -> Columns:
    if listing.rules.multi_label:
        return LabelColumns(table, listing, names)
    columns = Columns(table, listing, names, ["file"])
    refuse_several(table, columns)
    columns.require(names, NEEDED)
    return columns


class Rows:
    """Gathers the entries of one source, which may have several tables."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self.entries: dict[str, Entry] = {}
        self.named: set[str] = set()  # the files of any row, also of one that is left out
        self.beside: dict[str, File] = {}

    def add_list(self, table: Table, side: Side | None = None) -> None:
        listing, header = self._listing, table.header
        if not listing.rules.multi_label and not header_test_for(listing, ["label"])(header):
            table = _with_hot_label(table)
        columns = labelled_columns(table, listing, names_for(listing.kind))
        if hot := [name for name in header if name not in table.header]:
            listing.columns[" / ".join(hot)] = listing.columns.pop("label")
        self.add(table, columns, columns.exact("file"), side)

    def add(
        self, table: Table, columns: Columns, files: Sequence[Content | str], side: Side | None
    ) -> None:
        """Each of `files` is a path, or the file itself."""
        listing, sets = self._listing, list[LabelSet]()
        if isinstance(columns, LabelColumns):
            sets = columns.label_sets()
            labels = ["" if own is None else text_of_labels(own) for own in sets]
        else:
            labels = _labels(columns.names("label"), listing.declared)
        _require_files(table, files, (row for row, label in enumerate(labels) if label))
        finder = Finder(table.url, listing)
        paths = {row: each for row, each in enumerate(files) if isinstance(each, str) and each}
        found = dict(zip(paths, finder.find(list(paths.values())), strict=True))
        self.named.update(file.url for file in found.values())
        self.beside |= finder.seen
        groupings = columns.groupings(labels)
        if sets and "patient" not in columns.places and (patients := _patient_folders(files)):
            groupings = replace(groupings, patients=patients)
            listing.remarks["A folder in the path is read as the patient"] += len(patients)
        for row, (label, content) in enumerate(zip(labels, files, strict=True)):
            name = table.where(row)
            if not label:
                listing.ignore(UNKNOWN if sets else UNLABELLED, name)
                continue
            if isinstance(content, str):
                name, content = found[row].url, found[row]
                if not listing.passes(finder.inside(content)):
                    continue
            entry = Entry(name, content, label, groupings.sites[row], groupings.patients[row])
            side_of_it, own = groupings.sides[row] or side, sets[row] if sets else None
            self._keep(replace(entry, side=side_of_it, labels=own), table.where(row))

    def _keep(self, entry: Entry, where: str) -> None:
        if (first := self.entries.setdefault(entry.name, entry)) is entry:
            return
        if first == entry:
            self._listing.ignore("repeat an earlier row", where, is_sample=False)
        elif entry.labels is None and first.label != entry.label:
            raise InputError(
                f"{where} lists {entry.name} again, with another label. If it has both, {SETTING}."
            )
        elif first.with_labels(()) != entry.with_labels(()):
            raise InputError(
                f"{where} lists {entry.name} again, with another site, patient or split."
            )
        else:
            self.entries[entry.name] = first.with_labels(first.classes + entry.classes)
            self._listing.remarks["A row adds its labels to an earlier one of its file"] += 1

    def close(self, tables: Collection[File], others: Iterable[File] = ()) -> None:
        """Account for the files that no row names: `others`, and those beside a listed one."""
        listing, used = self._listing, self.named | {whole_url(table.url) for table in tables}
        listing.entries = list(self.entries.values())
        for url, file in (self.beside | {whole_url(file.url): file for file in others}).items():
            if url in used:
                continue
            if file.suffix in listing.kind.suffixes:
                listing.ignore("are in no row", url, is_sample=False)
            else:
                listing.ignore_other(file)


def _with_hot_label(table: Table) -> Table:
    """A column for each class, with a single 1 in each row, becomes one column of labels."""
    marks = {
        at: [cell.startswith("1") for cell in cells]
        for at in range(len(table.header))
        if (cells := table.cells(at)) and set(cells) <= {"0", "1", "0.0", "1.0"}
    }
    rows = list(zip(*marks.values(), strict=True))
    if len(marks) < 2 or any(sum(row) != 1 for row in rows):
        return table
    names = [table.header[at].strip() for at in marks]
    labels = [names[row.index(True)] for row in rows]
    kept = [at for at in range(len(table.header)) if at not in marks]
    return replace(
        table,
        header=[*(table.header[at] for at in kept), "label"],
        cells=lambda at: table.cells(kept[at]) if at < len(kept) else labels,
    )


def _patient_folders(files: Sequence[Content | str]) -> list[str]:
    """Empty unless every path has one."""
    found = [PATIENT_FOLDER.search(each) if isinstance(each, str) else None for each in files]
    return [each[1] for each in found if each] if all(found) else []


def _require_files(table: Table, files: Sequence[Content | str], rows: Iterable[int]) -> None:
    for row in rows:
        if files[row] == "":
            raise InputError(f"{table.where(row)} has no file.")


def _labels(cells: list[str], declared: Collection[str]) -> list[str]:
    """Empty where there is none. A lone mark is a class only among other single characters."""
    marks = set() if most([len(cell) == 1 for cell in set(cells)]) else {"?", "-", "."}
    missing = (EMPTY | marks).difference(declared)
    return ["" if cell in missing else cell for cell in cells]
