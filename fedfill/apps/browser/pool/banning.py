"""Bans and lifts. Each shows what it would reach, and then happens once."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from nicegui import ui

from fedfill.apps.browser.grid import Tile, counted, picture
from fedfill.apps.browser.pool.library import Library
from fedfill.apps.browser.waiting import Popup
from fedfill.apps.curation.ban import ban, extent, lift, list_bans
from fedfill.base.errors import InputError

STRIP = 12  # pictures


@dataclass(frozen=True)
class Plan:
    sentence: str
    tiles: list[Tile]
    carry_out: Callable[[str], object]  # with the reason


def strip(tiles: Sequence[Tile]) -> None:
    with ui.row().classes("gap-1"):
        for tile in tiles:
            picture(tile.preview.picture, tile.description).classes("w-12")


class Banning:
    def __init__(self, library: Library, afterwards: Callable[[], Awaitable[None]]) -> None:
        self._library, self._afterwards = library, afterwards
        self._popup, self._noun = Popup("confirmation w-[42rem]"), library.catalog().kind.noun

    async def ban(self, images: Sequence[str]) -> None:
        await self._popup.open(partial(self._plan_ban, images), self._ask)

    async def lift(self, images: Sequence[str]) -> None:
        await self._popup.open(partial(self._plan_lift, images), self._ask)

    async def end(self, ban_id: str) -> None:
        await self._popup.open(partial(self._plan_end, ban_id), self._ask)

    def _plan_ban(self, images: Sequence[str]) -> list[Plan]:
        """For the images alone, and if they are all of one prompt, with that."""
        frame = (catalog := self._library.catalog()).find(images)
        if not (free := frame["id"][~frame["banned"]].tolist()):
            raise InputError("These are banned already.")
        prompts = frame["prompt_written"].unique().tolist()

        def plan(prompt: str | None) -> Plan:
            reached = catalog.find(extent(catalog, free, prompt))
            new = reached["id"][~reached["banned"]].tolist()
            what = counted(len(new), self._noun) + (f" and the prompt “{prompt}”" if prompt else "")
            sentence = f"From the next round on, this bans {what}. A ban can be lifted."
            return self._plan(sentence, new, partial(ban, catalog, free, prompt))

        return [plan(each) for each in (None, *(prompts if len(prompts) == 1 else ()))]

    def _plan_lift(self, images: Sequence[str]) -> list[Plan]:
        frame = (catalog := self._library.catalog()).find(images)
        if not (banned := frame["id"][frame["banned"]].tolist()):
            raise InputError("No ban covers these.")
        sentence = f"From the next round on, this lets {counted(len(banned), self._noun)} back."
        return [self._plan(sentence, banned, partial(lift, catalog, banned))]

    def _plan_end(self, ban_id: str) -> list[Plan]:
        bans = list_bans(catalog := self._library.catalog()).set_index("id")["covers"]
        freed = sorted(set(bans[ban_id]).difference(*bans.drop(ban_id)))
        sentence = f"From the next round on, this lets {counted(len(freed), self._noun)} back."
        if kept := len(bans[ban_id]) - len(freed):
            sentence += f" Other bans keep {kept:,} out."
        return [self._plan(sentence, freed, partial(lift, catalog, [ban_id]))]

    def _plan(self, sentence: str, images: list[str], act: Callable[[str], object]) -> Plan:
        return Plan(
            sentence, self._library.tiles(self._library.catalog().find(images[:STRIP])), act
        )

    def _ask(self, plans: list[Plan]) -> None:
        def describe() -> None:
            with outlook.clear():
                ui.label((plan := plans[bool(wider.value)]).sentence).classes("text-base")
                strip(plan.tiles)

        async def confirm() -> None:
            if button.enabled:  # the second click of two is on its way before the page knows
                button.disable()
                work = partial(plans[bool(wider.value)].carry_out, reason.value or "")
                if await self._popup.slot.fill(work, lambda _: self._popup.close()):
                    await self._afterwards()

        outlook, reason = ui.column(), ui.input("Reason").classes("w-full")
        wider = ui.checkbox(
            "Also ban its prompt, and all that is drawn from it", on_change=describe
        )
        wider.set_visibility(len(plans) > 1)
        with ui.row().classes("self-end"):
            ui.button("Cancel", on_click=self._popup.close).props("flat")
            button = ui.button("Confirm", on_click=confirm)
        describe()
