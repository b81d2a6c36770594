"""What the pages share: controls that steer a view, a selection, and the place that shows both."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from nicegui import ui

from fedfill.apps.browser.selection import Selection
from fedfill.apps.browser.view import View
from fedfill.apps.browser.waiting import Slot


class Screen(ABC):
    def __init__(self, name: str, tabs: Sequence[str]) -> None:
        self.view, faulty = View.at(ui.context.client.request.query_params)
        for field in faulty:
            self._pass_over(field)
        self._controls: dict[str, Any] = {}
        with ui.left_drawer(value=True, bordered=True).props(
            "width=310 behavior=desktop"
        ) as drawer:
            ui.label(name).classes("text-xl font-medium break-all")
        self.drawer = drawer.classes("gap-2")
        self._allow("tab", tabs)
        with ui.row().classes("w-full items-center justify-between sticky top-0 z-10 bg-white"):
            with ui.tabs() as bar:
                for tab in tabs:
                    ui.tab(tab)
            bar.value = self.view.tab
            self._steering("tab", bar)
            self.selection = Selection()
        self.above, self.content = ui.column().classes("empty:hidden"), Slot()
        ui.timer(0, self.show, once=True)

    @abstractmethod
    async def fill(self, view: View) -> None:
        """Put what the view asks for into `content`."""

    async def show(self) -> None:
        with self.content:  # the element that asked may be gone
            ui.navigate.history.replace(self.view.address())
        await self.fill(self.view)

    async def change(self, **changes: Any) -> None:
        """Other images begin at the first page."""
        if all(getattr(self.view, field) == value for field, value in changes.items()):
            return
        turned = changes.keys() <= {"page", "other_page"}
        self.view = self.view.model_copy(update={} if turned else {"page": 1, "other_page": 1})
        self.view = self.view.model_copy(update=changes)
        for field in changes.keys() & self._controls.keys():
            self._controls[field].value = changes[field]
        await self.show()

    def search(self) -> None:
        box = ui.input("Search", value=self.view.text).classes("w-full")
        self._steering("text", box.props("clearable debounce=300"))

    def choice(self, title: str, field: str, options: Collection[str]) -> None:
        self._allow(field, options)
        chosen = getattr(self.view, field)
        menu = ui.select(list(options), label=title, value=chosen, clearable=True)
        self._steering(field, menu.classes("w-full"))

    def switch(self, title: str, field: str) -> None:
        self._steering(field, ui.switch(title, value=getattr(self.view, field)))

    def slider(self, title: str, field: str, last: int, usual: int) -> None:
        self._allow(field, range(1, last + 1))
        heading, slider = (
            ui.label(),
            ui.slider(min=1, max=last, value=getattr(self.view, field) or usual),
        )
        heading.bind_text_from(slider, "value", lambda number: f"{title} {number} of {last}")
        slider.props(f'aria-label="{title}"').on(
            "update:model-value",
            lambda moved: self.change(**{field: moved.args}),
            throttle=0.3,
            leading_events=False,
        )

    def flags(self, meanings: Mapping[str, str], counts: Mapping[str, int]) -> None:
        """An audit's result. Each line chooses its images."""
        with ui.list().props("dense").classes("w-full"):
            for flag, meaning in meanings.items():
                with ui.item(on_click=partial(self.change, flag=flag)).classes(
                    "flag !px-0 !py-1.5"
                ):
                    with ui.item_section():
                        ui.item_label(flag)
                        ui.item_label(meaning).props("caption")
                    ui.item_section(f"{counts[flag]:,}").props("side").classes("text-black")

    def _steering(self, field: str, control: Any) -> Any:
        self._controls[field] = control
        cleared = getattr(View(), field)
        return control.on_value_change(lambda: self.change(**{field: control.value or cleared}))

    def _allow(self, field: str, options: Collection[object]) -> None:
        if (value := getattr(self.view, field)) is not None and value not in options:
            self._pass_over(field)
            self.view = self.view.model_copy(update={field: getattr(View(), field)})

    def _pass_over(self, field: str) -> None:
        ui.notify(f"There is no such {field.replace('_', ' ')} as the address names.")
