"""The bans of a run with their reasons, the newest first."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from nicegui import ui

from fedfill.apps.browser.grid import Tile, Turn, counted, leaf, turner
from fedfill.apps.browser.pool.banning import STRIP, strip
from fedfill.apps.browser.pool.library import Library
from fedfill.apps.curation.ban import list_bans

PAGE_SIZE = 10

OfBan = Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class Review:
    total: int
    page: int
    noun: str
    bans: list[tuple[dict[str, Any], list[Tile]]]

    @classmethod
    def of(cls, library: Library, page: int) -> Self:
        frame = list_bans(catalog := library.catalog())[::-1]
        page, rows = leaf(page, len(frame), PAGE_SIZE)
        bans = frame.astype(object).where(frame.notna(), None).iloc[rows].to_dict("records")
        images = catalog.images(everything=True)  # a purge may have erased some of a ban's
        found = (images[images["id"].isin(each["covers"] or each["images"])] for each in bans)
        tiles = [library.tiles(each[:STRIP]) for each in found]
        return cls(len(frame), page, catalog.kind.noun, list(zip(bans, tiles, strict=True)))

    def show(self, look_at: OfBan, lift: OfBan, turn: Turn) -> None:
        with ui.row().classes("w-full items-center justify-between"):
            ui.label(counted(self.total, "ban")).classes("count text-gray-600")
            turner(self.page, self.total, PAGE_SIZE, turn)
        for ban, tiles in self.bans:
            with ui.card().props("flat bordered").classes("ban w-full gap-2"):
                with ui.row(wrap=False).classes("w-full items-center"):
                    ui.label(ban["reason"] or "No reason was given.").classes("text-base grow")
                    ui.button("Show", on_click=partial(look_at, ban["id"])).props("flat")
                    if ban["lifted"] != "wholly":
                        ui.button("Lift", on_click=partial(lift, ban["id"])).props("outline")
                for line in self._story(ban):
                    ui.label(line).classes("text-gray-600")
                strip(tiles)

    def _story(self, ban: dict[str, Any]) -> list[str]:
        made = f"{ban['id']}, made on {ban['made'][:10]}"
        what = counted(len({*ban["images"], *ban["covers"]}), self.noun)
        what += f" and the prompt “{ban['prompt']}”" if ban["prompt"] else ""
        lines = [f"{made}: {what}, {_when(ban['since_round'])}."]
        if ban["lifted"]:
            why = f": {ban['lift_reason']}" if ban["lift_reason"] else ""
            lines.append(f"Lifted {ban['lifted']} {_when(ban['lifted_since_round'])}{why}")
        if ban["lifted"] == "in part":
            lines.append(f"It still covers {counted(len(ban['covers']), self.noun)}.")
        return lines


def _when(number: int | None) -> str:
    return f"since round {number}" if number else "from the next round on"
