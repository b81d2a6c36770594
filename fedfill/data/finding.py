"""The files that a table names, by a path from its own folder or by an id alone."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from fedfill.base.errors import InputError
from fedfill.data.files import File, files_below, files_in, is_litter, whole_url
from fedfill.data.listing import Listing
from fedfill.data.masks import masks_among
from fedfill.data.modality import WrongKindError
from fedfill.data.names import side_named
from fedfill.storage.s3 import PREFIX

Index = dict[str, list[File]]


class Finder:
    def __init__(self, table: str, listing: Listing) -> None:
        self._table, self._listing = table, listing
        self._home = posixpath.dirname(whole_url(table))
        self._folders: dict[str, Index] = {}
        self.seen: dict[str, File] = {}  # all in the folders where it looked

    def find(self, paths: Sequence[str]) -> list[File]:
        """All start from one place. A missing file is later named as unreadable."""
        paths = [path.replace("\\", "/") for path in paths]
        found = [self._at(_resolved(path, self._home)) for path in paths]
        own = f"{posixpath.basename(self._home)}/"
        if paths and not any(found) and all(path.startswith(own) for path in paths):
            found = [self._at(_resolved(path.removeprefix(own), self._home)) for path in paths]
        if paths and not any(found):
            found = self._below(paths)
        files = [f or File(_resolved(p, self._home)) for f, p in zip(found, paths, strict=True)]
        kind = self._listing.kind
        if paths and not any(
            kind.holds(file) if there else file.suffix in kind.suffixes
            for file, there in zip(files, found, strict=True)
        ):
            where = "" if any(found) else f" Nothing in or below its folder is called {paths[0]}."
            raise WrongKindError(
                f"{self._table} lists no {kind.name} files ({kind.formats}).{where}"
            )
        return files

    def inside(self, file: File) -> str:
        """Its path from the table's folder."""
        return file.url.removeprefix(f"{self._home}/")

    def _at(self, url: str) -> File | None:
        folder, name = posixpath.split(url)
        if folder not in self._folders:
            forms = (folder, *(unicodedata.normalize(form, folder) for form in ("NFC", "NFD")))
            files = next(filter(None, map(files_in, dict.fromkeys(forms))), [])
            self._folders[folder] = _indexed((posixpath.basename(f.url), f) for f in files)
            self.seen |= {f.url: f for f in files if not is_litter(posixpath.basename(f.url))}
        return self._one(name, self._folders[folder])

    def _below(self, paths: Sequence[str]) -> list[File | None]:
        """As in `images/part_1/ID.jpg`. Training and test folders may number their files alike."""
        depths = {path.count("/") + 1 for path in paths if not path.startswith(("/", PREFIX))}
        own = side_named(File(self._table).stem)
        try:
            files = {self.inside(file): file for file in files_below(self._home)} if depths else {}
        except OSError:
            files = {}
        masks, tails = masks_among(files), []
        for path, file in files.items():
            *folders, _ = parts = path.split("/")
            sides = {own, *map(side_named, folders)} - {None}
            is_foreign = own and "test" in sides and len(sides) > 1
            if path not in masks and not is_foreign and not self._listing.verdict(path):
                tails += [("/".join(parts[-depth:]), file) for depth in depths]
        index = _indexed(tails)
        found = [self._one(path, index) for path in paths]
        homes = {posixpath.dirname(file.url) for file in found if file}
        self.seen |= {f.url: f for f in files.values() if posixpath.dirname(f.url) in homes}
        return found

    def _one(self, name: str, index: Index) -> File | None:
        """The file of that very name, or else the only one that Windows or an id would mean."""
        name, files = _composed(name), index.get(_folded(name), [])
        if len(exact := [f for f in files if _composed(f.url).endswith(f"/{name}")]) == 1:
            return exact[0]
        files = list(filter(self._listing.kind.holds, exact or files))
        if len(files) > 1:
            files = [file for file in files if not self._listing.verdict(self.inside(file))]
        if len(files) > 1:
            raise InputError(
                f"{name} in {self._table} may be {files[0].url} or {files[1].url}. List whole"
                " paths, or leave the wrong files out with data.ignore."
            )
        return files[0] if files else None


def _indexed(named: Iterable[tuple[str, File]]) -> Index:
    """By each name, with and without its extension."""
    index: defaultdict[str, list[File]] = defaultdict(list)
    for name, file in named:
        for key in {name, posixpath.splitext(name)[0]}:
            index[_folded(key)].append(file)
    return index


def _resolved(path: str, home: str) -> str:
    if path.startswith(PREFIX):
        return path
    if not home.startswith(PREFIX):
        return posixpath.normpath(posixpath.join(home, path))
    # A list from S3 must not lead to this machine's files.
    return PREFIX + posixpath.normpath(f"{home.removeprefix(PREFIX)}/{path}")


def _composed(url: str) -> str:
    return unicodedata.normalize("NFC", url)


def _folded(name: str) -> str:
    return _composed(name).casefold()
