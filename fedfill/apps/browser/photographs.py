"""The browser's page for real photographs. It changes no file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from nicegui import ui
from PIL import Image

from fedfill.apps.browser.grid import Sheet, Tile, grid, portrait
from fedfill.apps.browser.scatter import Layout, scatter
from fedfill.apps.browser.screen import Screen
from fedfill.apps.browser.view import GRID, MAP, View
from fedfill.apps.browser.waiting import Popup
from fedfill.apps.inspection.search import words
from fedfill.apps.photographs.findings import FLAGS, Findings, Photograph
from fedfill.base.errors import InputError
from fedfill.data.entry import UnreadableError
from fedfill.modalities.image.decoding import decode
from fedfill.report.thumbnails import Preview, thumbnail

LARGE_PIXELS = 512

Portrait = tuple[Preview, str, list[tuple[str, str]]]


@dataclass(frozen=True)
class Shelf:
    """What the page asks of an audit. An image's id is its row, so no address names a file."""

    name: str
    findings: Findings

    def select(self, view: View) -> list[Photograph]:
        entries, wanted = self.findings.album.entries, words(view.text)
        return [
            each
            for each in self.findings.having(view.flag)
            if view.label in (None, *entries[each.row].classes)
            and view.client in (None, each.site)
            and (not wanted or wanted <= words(f"{each.label} {each.name}"))
        ]

    def sheet(self, view: View) -> Sheet:
        chosen = self.select(view)
        return Sheet.of(_ids(chosen), view.page, lambda rows: list(map(self._tile, chosen[rows])))

    def layout(self, view: View) -> Layout:
        chosen, features = self.select(view), self.findings.album.features
        labels = [each.label for each in chosen]
        return Layout.of(_ids(chosen), labels, lambda rows: features[[chosen[r].row for r in rows]])

    def portraits(self, image: str) -> list[Portrait]:
        """A copy comes with its original."""
        by_row = self.findings.by_row
        rows = (int(image), by_row[int(image)].original)
        return [self._portrait(by_row[row]) for row in rows if row is not None]

    def _tile(self, each: Photograph) -> Tile:
        preview = Preview(thumbnail(Image.fromarray(self.findings.album.pixels[each.row])), None)
        note, finding = each.name.rpartition("/")[2], " ".join(each.findings.values())
        return Tile(str(each.row), each.label, note, each.name, preview, finding=finding)

    def _portrait(self, each: Photograph) -> Portrait:
        album = self.findings.album
        try:
            whole = decode(album.entries[each.row].content, album.backbone.pixel_range)
        except UnreadableError as error:
            raise InputError(f"{each.name} can no longer be read: {error}.") from None
        doubt = "not judged" if each.doubt is None else f"{each.doubt:.0%}"
        story = [("file", each.file), ("label", each.label), ("chance that it is wrong", doubt)]
        story += [("site", each.site)] if each.site else []
        story += [("size", "{} by {} pixels".format(*whole.size)), *each.findings.items()]
        return Preview(thumbnail(whole, LARGE_PIXELS), None), each.name, story


class PhotographsPage(Screen):
    def __init__(self, shelf: Shelf) -> None:
        super().__init__(shelf.name, (GRID, MAP))
        self._shelf, self._detail, findings = shelf, Popup("detail w-[60rem]"), shelf.findings
        with self.drawer:
            self.search()
            self.choice("Class", "label", findings.album.classes.names)
            if sites := sorted({each.site for each in findings.having() if each.site}):
                self.choice("Site", "client", sites)
            self.choice("Audit flag", "flag", FLAGS)
            self.flags(FLAGS, summary := findings.summary())
            if unjudged := summary["unjudged"]:
                ui.label(f"{unjudged:,} labels were not judged.").classes("text-gray-600")
        with self.selection:
            ui.button("Save as a list", on_click=self._save)

    async def fill(self, view: View) -> None:
        if view.tab == MAP:
            show = partial(scatter, selection=self.selection, open_image=self._open)
            await self.content.fill(partial(self._shelf.layout, view), show)
        else:
            await self.content.fill(partial(self._shelf.sheet, view), self._show_grid)

    def _show_grid(self, sheet: Sheet) -> None:
        first = "furthest" if self.view.flag == "outlier" else "most doubtful labels"
        ui.label(f"The {first} first").classes("text-lg")
        grid(sheet, "image", self.selection, self._open, lambda page: self.change(page=page))

    async def _open(self, image: str) -> None:
        def show(portraits: list[Portrait]) -> None:
            for each in portraits:
                portrait(*each)
            ui.button("Close", on_click=self._detail.close).props("flat").classes("self-end")

        await self._detail.open(partial(self._shelf.portraits, image), show)

    def _save(self) -> None:
        findings = self._shelf.findings
        chosen = (findings.by_row[int(image)] for image in self.selection.ids)
        ui.download.content(findings.as_csv(chosen), "selected.csv", "text/csv")


def _ids(photographs: Sequence[Photograph]) -> list[str]:
    return [str(each.row) for each in photographs]
