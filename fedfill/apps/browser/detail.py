"""One image with its lineage, and the button that bans it."""

from collections.abc import Awaitable, Callable
from functools import partial

from nicegui import ui

from fedfill.apps.browser.grid import picture, player
from fedfill.apps.browser.library import Library
from fedfill.apps.browser.waiting import Slot
from fedfill.apps.curation.ban import ban
from fedfill.apps.inspection.lineage import Lineage


class Detail:
    def __init__(self, library: Library, after_ban: Callable[[], Awaitable[None]]) -> None:
        self._library, self._after_ban = library, after_ban
        with (
            ui.dialog() as self._dialog,
            ui.card().classes("detail w-[60rem]").style("max-width: 95vw"),
        ):
            self._slot = Slot()

    async def open(self, image: str) -> None:
        self._slot.clear()
        self._dialog.open()
        await self._slot.fill(partial(self._read, image), self._show)

    def _read(self, image: str) -> Lineage:
        return Lineage.read(self._library.catalog(), image)

    def _show(self, lineage: Lineage) -> None:
        with ui.row(wrap=False).classes("w-full items-start"):
            with ui.column().classes("w-64 shrink-0"):
                preview = lineage.preview()
                picture(preview.picture, lineage.facts["prompt"]).classes("w-full")
                if preview.sound:
                    player(preview.sound)
            with ui.grid(columns="max-content 1fr").classes("grow gap-x-4 gap-y-1"):
                for name, text in lineage.story():
                    ui.label(name).classes("text-gray-500")
                    ui.label(text).style("overflow-wrap: anywhere")
        with ui.row().classes("w-full justify-end"):
            if not lineage.facts["banned"]:
                with ui.button("Ban", color="red"), ui.menu(), ui.column().classes("p-4 w-96"):
                    self._ban_form(lineage)
            ui.button("Close", on_click=self._dialog.close).props("flat")

    def _ban_form(self, lineage: Lineage) -> None:
        async def confirm() -> None:
            image, prompt = lineage.facts["id"], lineage.facts["prompt_written"]
            chosen, why = prompt if whole_prompt.value else None, reason.value or ""

            def ban_and_read() -> Lineage:
                ban(self._library.catalog(), [image], chosen, why)
                return self._read(image)

            await self._slot.fill(ban_and_read, self._show)
            await self._after_ban()

        ui.label("It leaves the pool and the clients' sets from the next round on, for good.")
        reason = ui.input("Reason").classes("w-full")
        whole_prompt = ui.checkbox("Also ban its prompt, and every image drawn from it")
        ui.button("Confirm", color="red", on_click=confirm)
