"""A grid of pictures. Only one page of it is ever read."""

import math
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial

import pandas as pd
from nicegui import ui

from fedfill.browser.waiting import Slot
from fedfill.inspection.catalog import Catalog
from fedfill.report.thumbnails import thumbnail

PAGE_SIZE = 60

OpenImage = Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class Tile:
    id: str
    label: str
    prompt: str
    round: int
    picture: str
    mark: str


@dataclass(frozen=True)
class Sheaf:
    """All the images of a grid."""

    catalog: Catalog
    frame: pd.DataFrame
    only_here: Collection[str] = ()

    def tiles(self, page: int) -> list[Tile]:
        rows = self.frame.iloc[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        return [
            Tile(
                s.id,
                s.label,
                s.prompt,
                s.round,
                thumbnail(s.png),
                self._mark(s.id, banned, in_pool),
            )
            for s, banned, in_pool in zip(
                self.catalog.samples(rows), rows["banned"], rows["in_pool"], strict=True
            )
        ]

    def _mark(self, image: str, banned: bool, in_pool: bool) -> str:
        if banned:
            return "banned"
        return "only here" if image in self.only_here else "" if in_pool else "left"


MARK_COLOURS = {"banned": "red", "only here": "orange-8", "left": "grey-7"}


def grid(sheaf: Sheaf, first_page: list[Tile], open_image: OpenImage) -> None:
    def show(tiles: list[Tile]) -> None:
        with ui.element().classes(
            "w-full grid gap-2 grid-cols-[repeat(auto-fill,minmax(96px,1fr))]"
        ):
            for tile in tiles:
                _tile(tile, open_image)

    heading, slot = ui.row().classes("w-full items-center justify-between"), Slot()
    with heading:
        ui.label(f"{len(sheaf.frame):,} images").classes("count text-gray-600")
        if (pages := math.ceil(len(sheaf.frame) / PAGE_SIZE)) > 1:
            turner = ui.pagination(1, pages, direction_links=True).props("max-pages=7")
            turner.on_value_change(lambda turn: slot.fill(partial(sheaf.tiles, turn.value), show))
    with slot:
        show(first_page)


def picture(source: str, description: str) -> ui.element:
    image = ui.element("img").style("image-rendering: pixelated")
    image.props.update(src=source, alt=description)  # never as a string that is parsed for props
    return image.classes("aspect-square object-contain border border-gray-200")


def _tile(tile: Tile, open_image: OpenImage) -> None:
    with ui.element("button").classes("tile relative text-left text-xs cursor-pointer") as button:
        picture(tile.picture, tile.prompt).classes("w-full")
        ui.label(tile.label).classes("font-medium truncate")
        ui.label(f"round {tile.round}").classes("text-gray-500")
        if tile.mark:
            ui.badge(tile.mark, color=MARK_COLOURS[tile.mark]).classes("absolute top-0 right-0")
    button.props.update({"title": tile.prompt, "data-id": tile.id})
    button.on("click", partial(open_image, tile.id))
