"""A grid of pictures. Only one page of it is ever read."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from nicegui import ui

from fedfill.apps.browser.selection import Selection
from fedfill.report.thumbnails import Preview

PAGE_SIZE = 60
MARK_COLOURS = {"banned": "red", "only here": "orange-8", "left": "grey-7"}

OpenImage = Callable[[str], Awaitable[None]]
Turn = Callable[[int], Awaitable[None]]


@dataclass(frozen=True)
class Tile:
    id: str
    label: str
    note: str
    description: str
    preview: Preview
    mark: str = ""
    finding: str = ""


@dataclass(frozen=True)
class Sheet:
    """One page of some images."""

    ids: Sequence[str]  # of all pages
    page: int
    tiles: list[Tile]

    @classmethod
    def of(cls, ids: Sequence[str], page: int, read: Callable[[slice], list[Tile]]) -> Self:
        page, rows = leaf(page, len(ids), PAGE_SIZE)
        return cls(ids, page, read(rows))


def leaf(page: int, count: int, size: int) -> tuple[int, slice]:
    """That page, or the last where there are fewer by now, and its rows."""
    page = max(1, min(page, math.ceil(count / size)))
    return page, slice((page - 1) * size, page * size)


def turner(page: int, count: int, size: int, turn: Turn) -> None:
    if (pages := math.ceil(count / size)) > 1:
        buttons = ui.pagination(1, pages, direction_links=True, value=page).props("max-pages=7")
        buttons.on_value_change(lambda turned: turn(turned.value or 1))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def grid(sheet: Sheet, noun: str, selection: Selection, open_image: OpenImage, turn: Turn) -> None:
    with ui.row().classes("w-full items-center"):
        ui.label(counted(len(sheet.ids), noun)).classes("count text-gray-600")
        if sheet.ids:
            ui.button("Select all", on_click=lambda: selection.add(sheet.ids)).props("flat dense")
        ui.space()
        turner(sheet.page, len(sheet.ids), PAGE_SIZE, turn)
    width = 140 if any(tile.preview.sound for tile in sheet.tiles) else 96  # room for a player
    columns = f"grid-template-columns: repeat(auto-fill, minmax({width}px, 1fr))"
    with ui.element().classes("w-full grid gap-2").style(columns):
        for tile in sheet.tiles:
            with ui.column().classes("gap-1 items-stretch relative"):
                _tile(tile, open_image)
                _tick_box(tile.id, sheet.ids, selection)
                if tile.preview.sound:
                    player(tile.preview.sound)


def picture(source: str, description: str) -> ui.element:
    image = ui.element("img")
    image.props.update(src=source, alt=description)  # never as a string that is parsed for props
    return image.classes("aspect-square object-contain border border-gray-200")


def player(sound: str) -> ui.element:
    audio = ui.element("audio").classes("w-full h-8")
    audio.props.update(src=sound, controls=True)
    return audio


def portrait(preview: Preview, description: str, story: Iterable[tuple[str, str]]) -> None:
    """One picture, beside what is known of it."""
    with ui.row(wrap=False).classes("w-full items-start"):
        with ui.column().classes("w-80 shrink-0"):
            picture(preview.picture, description).classes("w-full")
            if preview.sound:
                player(preview.sound)
        with ui.grid(columns="max-content 1fr").classes("grow gap-x-4 gap-y-1"):
            for name, text in story:
                ui.label(name).classes("text-gray-500")
                ui.label(text).style("overflow-wrap: anywhere")


def _tile(tile: Tile, open_image: OpenImage) -> None:
    with ui.element("button").classes("tile text-left text-xs cursor-pointer") as button:
        picture(tile.preview.picture, tile.description).classes("w-full")
        ui.label(tile.label).classes("font-medium truncate pr-5")
        ui.label(tile.note).classes("text-gray-500 truncate pr-5")
        if tile.finding:
            ui.label(tile.finding).classes("text-red-800 line-clamp-4 wrap-anywhere")
        if tile.mark:
            ui.badge(tile.mark, color=MARK_COLOURS[tile.mark]).classes("absolute top-0 right-0")
    button.props.update({"title": tile.description, "data-id": tile.id})
    button.on("click", partial(open_image, tile.id))


def _tick_box(image: str, among: Sequence[str], selection: Selection) -> None:
    def update() -> None:
        box.props["model-value"] = image in selection.ids

    box = ui.element("q-checkbox").classes("absolute top-1 right-0 mt-[100%]")  # below the picture
    box.props.update({"dense": True, "aria-label": f"Select {image}"})
    box.on(
        "update:model-value",
        lambda ticked: selection.tick(image, among, as_a_range=ticked.args),
        js_handler="(_, click) => emit(click.shiftKey)",
    )
    selection.watch(box, update)
    update()
