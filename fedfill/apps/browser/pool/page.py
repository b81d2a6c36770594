"""The controls of a pool's page, and the four tabs that they steer."""

from functools import partial

from nicegui import ui

from fedfill.apps.browser.grid import Sheet, grid, portrait
from fedfill.apps.browser.pool.banning import Banning
from fedfill.apps.browser.pool.library import Library
from fedfill.apps.browser.pool.review import Review
from fedfill.apps.browser.scatter import Layout, scatter
from fedfill.apps.browser.screen import Screen
from fedfill.apps.browser.view import GRID, MAP, View
from fedfill.apps.browser.waiting import Popup, Slot
from fedfill.apps.inspection.flags import FLAGS, last_audit
from fedfill.apps.inspection.lineage import Lineage

COMPARE, BANS = "Side by side", "Bans"

Version = tuple[int, Sheet, int, int]  # its round, and how many are only here, and hidden


class PoolPage(Screen):
    def __init__(self, library: Library) -> None:
        catalog = library.catalog()
        has_pictures = catalog.kind.name == "image"
        super().__init__(catalog.folder.name, (GRID, *[MAP] * has_pictures, COMPARE, BANS))
        self._library, self._noun, self._latest = library, catalog.kind.noun, catalog.latest
        self._middle, self._detail = (catalog.latest + 1) // 2, Popup("detail w-[60rem]")
        self._banning = Banning(library, self._after_a_ban)
        ui.query("body").style("image-rendering: pixelated")  # its pictures may be tiny
        with self.drawer:
            self.slider("Round", "round", self._latest, self._latest)
            self.search()
            if has_pictures:
                self.switch("Search the pictures", "by_picture")
            self.choice("Class", "label", catalog.record.classes.names)
            self.choice("Client", "client", catalog.folder.holdings())
            self.switch("With those that left the pool", "everything")
            if has_pictures:
                self.choice("Audit flag", "flag", FLAGS)
                with Slot().classes("gap-2") as self._audit:
                    self._show_audit()
        with self.above.classes("w-96"):
            self.slider("Compare with round", "other_round", self._latest, self._middle)
        with self.selection:
            ui.button("Ban", color="red", on_click=lambda: self._banning.ban([*self.selection.ids]))
            ui.button("Lift", on_click=lambda: self._banning.lift([*self.selection.ids]))

    async def fill(self, view: View) -> None:
        number, other = view.round or self._latest, view.other_round or self._middle
        self.above.set_visibility(view.tab == COMPARE)
        if view.tab == BANS:
            await self.content.fill(partial(Review.of, self._library, view.page), self._show_bans)
        elif view.tab == MAP:
            await self.content.fill(partial(self._map, number, view), self._show_map)
        else:
            sides = [(other, view.other_page)] * (view.tab == COMPARE) + [(number, view.page)]
            await self.content.fill(partial(self._versions, sides, view), self._show_versions)

    def _versions(self, sides: list[tuple[int, int]], view: View) -> list[Version]:
        frames, versions = [self._library.select(number, view) for number, _ in sides], []
        for (number, page), frame, opposite in zip(sides, frames, frames[::-1], strict=True):
            only_here = () if opposite is frame else set(frame["id"]) - set(opposite["id"])
            sheet = self._library.sheet(frame, page, only_here)
            hidden = self._library.hidden(number, view, len(frame))
            versions.append((number, sheet, len(only_here), hidden))
        return versions

    def _show_versions(self, versions: list[Version]) -> None:
        pages = ("other_page", "page")[-len(versions) :]
        with ui.grid(columns=len(versions)).classes("w-full gap-10 items-start"):
            for field, (number, sheet, only_here, hidden) in zip(pages, versions, strict=True):
                with ui.column().classes("version gap-1"):
                    apart = f": {only_here:,} only here" if len(versions) > 1 else ""
                    self._heading(f"After round {number}{apart}", hidden)
                    open_image, turn = partial(self._open, number), partial(self._turn, field)
                    grid(sheet, self._noun, self.selection, open_image, turn)

    def _map(self, number: int, view: View) -> tuple[int, Layout, int]:
        frame = self._library.select(number, view)
        return number, self._library.layout(frame), self._library.hidden(number, view, len(frame))

    def _show_map(self, found: tuple[int, Layout, int]) -> None:
        number, layout, hidden = found
        self._heading(f"After round {number}", hidden)
        scatter(layout, self.selection, partial(self._open, number))

    def _heading(self, title: str, hidden: int) -> None:
        with ui.row().classes("items-center"):
            ui.label(title).classes("text-lg")
            if self.view.ban:
                ui.chip(f"Only {self.view.ban}", icon="close", color="grey-3").on_click(
                    partial(self.change, ban=None)
                )
            if hidden:
                more = f"Show {hidden:,} more that left the pool"
                button = ui.button(more, on_click=partial(self.change, everything=True))
                button.props("flat dense no-caps")

    def _show_bans(self, review: Review) -> None:
        async def look_at(ban: str) -> None:
            await self.change(**View(ban=ban).model_dump(exclude={"round", "other_round"}))

        review.show(look_at, self._banning.end, partial(self._turn, "page"))

    async def _turn(self, field: str, page: int) -> None:
        await self.change(**{field: page})

    async def _open(self, number: int, image: str) -> None:
        def show(lineage: Lineage) -> None:
            portrait(lineage.preview(), lineage.facts["prompt"], lineage.story())
            with ui.row().classes("w-full justify-end"):
                if lineage.facts["banned"]:
                    ui.button("Lift", on_click=partial(self._banning.lift, [image]))
                else:
                    ui.button("Ban", color="red", on_click=partial(self._banning.ban, [image]))
                ui.button("Close", on_click=self._detail.close).props("flat")

        await self._detail.open(lambda: Lineage.read(self._library.catalog(), image, number), show)

    async def _after_a_ban(self) -> None:
        self._detail.close()
        self.selection.empty()
        await self.show()

    def _show_audit(self, _: object = None) -> None:
        async def audit() -> None:
            button.disable()
            await self._audit.fill(self._library.audit, self._show_audit)
            await self.show()

        if last := last_audit(self._library.catalog().folder):
            self.flags(FLAGS, {flag: len(last.images[flag]) for flag in FLAGS})
        with ui.row().classes("w-full items-center justify-between gap-0"):
            status = f"Audited after round {last.round}." if last else "Not audited yet."
            ui.label(status).classes("text-gray-600")
            button = ui.button("Audit now", on_click=audit).props("outline")
