"""The browser's one page: the controls, and the three views that they steer."""

from collections.abc import Iterable

import pandas as pd
from nicegui import ui

from fedfill.apps.browser.detail import Detail
from fedfill.apps.browser.grid import Sheaf, Tile, grid
from fedfill.apps.browser.library import MIN_MAPPED, Library, Query
from fedfill.apps.browser.scatter import scatter
from fedfill.apps.browser.waiting import Slot
from fedfill.apps.inspection.flags import FLAGS, last_audit
from fedfill.base.errors import InputError

GRID, MAP, COMPARE = "Grid", "Map", "Side by side"


class Page:
    def __init__(self, library: Library) -> None:
        self._library = library
        catalog = library.catalog()
        self._detail = Detail(library, after_ban=self.refresh)
        with ui.left_drawer(value=True, bordered=True).props("width=290 behavior=desktop"):
            ui.label(catalog.folder.name).classes("text-xl font-medium break-all")
            self._round = self._slider("Round", catalog.latest, catalog.latest)
            self._text = ui.input("Search", on_change=self.refresh).classes("w-full")
            self._text.props("clearable debounce=300")
            self._by_picture = ui.switch("Search the pictures", on_change=self.refresh)
            self._label = self._choice("Class", catalog.record.classes.names)
            self._client = self._choice("Client", catalog.folder.holdings())
            self._flag = self._choice("Audit flag", FLAGS)
            self._everything = ui.switch("With those that left the pool", on_change=self.refresh)
            with Slot() as self._audit:
                self._show_audit()
        with ui.tabs() as self._view:
            tabs = {name: ui.tab(name) for name in (GRID, MAP, COMPARE)}
        for for_pictures in (self._by_picture, self._flag, self._audit, tabs[MAP]):
            for_pictures.set_visibility(catalog.kind.name == "image")
        self._view.value = GRID
        self._view.on_value_change(self.refresh)
        with ui.column().classes("w-96").bind_visibility_from(self._view, "value", value=COMPARE):
            self._other = self._slider(
                "Compare with round", catalog.latest, (catalog.latest + 1) // 2
            )
        self._content = Slot()
        ui.timer(0, self.refresh, once=True)

    async def refresh(self) -> None:
        query = Query(
            label=self._label.value,
            client=self._client.value,
            flag=self._flag.value,
            text=self._text.value or "",
            by_picture=bool(self._by_picture.value),
            everything=bool(self._everything.value),
        )
        number, other = int(self._round.value or 1), int(self._other.value or 1)
        if self._view.value == MAP:
            await self._content.fill(
                lambda: self._map(number, query), lambda found: scatter(*found, self._detail.open)
            )
        else:
            rounds = [other, number] if self._view.value == COMPARE else [number]
            await self._content.fill(lambda: self._grids(rounds, query), self._show_grids)

    def _grids(self, rounds: list[int], query: Query) -> list[tuple[int, Sheaf, list[Tile]]]:
        frames, grids = [self._library.select(number, query) for number in rounds], []
        for number, frame, opposite in zip(rounds, frames, frames[::-1], strict=True):
            only_here = () if opposite is frame else set(frame["id"]) - set(opposite["id"])
            sheaf = Sheaf(self._library.catalog(), frame, only_here)
            grids.append((number, sheaf, sheaf.tiles(page=1)))
        return grids

    def _show_grids(self, grids: list[tuple[int, Sheaf, list[Tile]]]) -> None:
        with ui.grid(columns=len(grids)).classes("w-full gap-10 items-start"):
            for number, sheaf, tiles in grids:
                with ui.column().classes("version gap-1"):
                    apart = f": {len(sheaf.only_here):,} only here" if len(grids) > 1 else ""
                    ui.label(f"After round {number}{apart}").classes("text-lg")
                    grid(sheaf, tiles, self._detail.open)

    def _map(self, number: int, query: Query) -> tuple[pd.DataFrame, int]:
        frame = self._library.select(number, query)
        if len(frame) < MIN_MAPPED:
            raise InputError(
                f"A map needs at least {MIN_MAPPED} images, and these are {len(frame)}."
            )
        return self._library.place(frame), len(frame)

    def _show_audit(self, _: object = None) -> None:
        async def audit() -> None:
            await self._audit.fill(self._library.audit, self._show_audit)
            await self.refresh()

        last = last_audit(self._library.catalog().folder)
        status = f"Audited after round {last.round}." if last else "Not audited yet."
        ui.label(status).classes("text-gray-600")
        ui.button("Audit now", on_click=audit).props("outline")

    def _slider(self, title: str, last: int, value: int) -> ui.slider:
        heading = ui.label()
        slider = ui.slider(min=1, max=last, value=value).props(f'aria-label="{title}"')
        heading.bind_text_from(slider, "value", lambda number: f"{title} {number} of {last}")
        return slider.on("update:model-value", self.refresh, throttle=0.3, leading_events=False)

    def _choice(self, title: str, options: Iterable[str]) -> ui.select:
        choice = ui.select(list(options), label=title, clearable=True, on_change=self.refresh)
        return choice.classes("w-full")
