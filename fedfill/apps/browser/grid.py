"""A grid of pictures. Only one page of it is ever read."""

import math
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import partial

import pandas as pd
from nicegui import ui

from fedfill.apps.browser.waiting import Slot
from fedfill.apps.inspection.catalog import Catalog
from fedfill.report.thumbnails import Preview

PAGE_SIZE = 60
TILE_WIDTHS = {"image": 96, "audio": 140}  # a player needs room for its button

OpenImage = Callable[[str], Awaitable[None]]


@dataclass(frozen=True)
class Tile:
    id: str
    label: str
    prompt: str
    round: int
    preview: Preview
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
                Preview.of(s),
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
        width = TILE_WIDTHS[sheaf.catalog.kind.name]
        columns = f"grid-template-columns: repeat(auto-fill, minmax({width}px, 1fr))"
        with ui.element().classes("w-full grid gap-2").style(columns):
            for tile in tiles:
                with ui.column().classes("gap-1 items-stretch"):
                    _tile(tile, open_image)
                    if tile.preview.sound:
                        player(tile.preview.sound)

    heading, slot = ui.row().classes("w-full items-center justify-between"), Slot()
    with heading:
        ui.label(f"{len(sheaf.frame):,} {sheaf.catalog.kind.noun}s").classes("count text-gray-600")
        if (pages := math.ceil(len(sheaf.frame) / PAGE_SIZE)) > 1:
            turner = ui.pagination(1, pages, direction_links=True).props("max-pages=7")
            turner.on_value_change(lambda turn: slot.fill(partial(sheaf.tiles, turn.value), show))
    with slot:
        show(first_page)


def picture(source: str, description: str) -> ui.element:
    image = ui.element("img").style("image-rendering: pixelated")
    image.props.update(src=source, alt=description)  # never as a string that is parsed for props
    return image.classes("aspect-square object-contain border border-gray-200")


def player(sound: str) -> ui.element:
    audio = ui.element("audio").classes("w-full h-8")
    audio.props.update(src=sound, controls=True)
    return audio


def _tile(tile: Tile, open_image: OpenImage) -> None:
    with ui.element("button").classes("tile relative text-left text-xs cursor-pointer") as button:
        picture(tile.preview.picture, tile.prompt).classes("w-full")
        ui.label(tile.label).classes("font-medium truncate")
        ui.label(f"round {tile.round}").classes("text-gray-500")
        if tile.mark:
            ui.badge(tile.mark, color=MARK_COLOURS[tile.mark]).classes("absolute top-0 right-0")
    button.props.update({"title": tile.prompt, "data-id": tile.id})
    button.on("click", partial(open_image, tile.id))
