"""The images that are ticked. They stay so from page to page, and between the grid and the map."""

from collections.abc import Callable, Iterable, Sequence

from nicegui import ui


class Selection(ui.row):
    """As an element, it is the bar with their count. A page adds its own buttons."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: dict[str, None] = {}
        self._watchers: list[tuple[ui.element, Callable[[], object]]] = []
        self._last: str | None = None
        with self.classes("selection items-center gap-2"):
            self._count = ui.label().classes("font-medium")
            ui.button("Clear", on_click=self.empty).props("flat")
        self.set_visibility(False)

    def watch(self, element: ui.element, update: Callable[[], object]) -> None:
        """For as long as the element is on the page."""
        self._watchers = [each for each in self._watchers if not each[0].is_deleted]
        self._watchers.append((element, update))

    def add(self, ids: Iterable[str]) -> None:
        self._become(self.ids | dict.fromkeys(ids))

    def empty(self) -> None:
        self._become({})

    def tick(self, image: str, among: Sequence[str], as_a_range: bool) -> None:
        """A range reaches back to the last that was ticked."""
        start = self._last if as_a_range and self._last in among else image
        low, high = sorted(map(among.index, (start, image)))
        self._last, reached = image, set(among[low : high + 1])
        if image in self.ids:
            self._become({each: None for each in self.ids if each not in reached})
        else:
            self.add(among[low : high + 1])

    def _become(self, ids: dict[str, None]) -> None:
        self.ids, self._count.text = ids, f"{len(ids):,} selected"
        self.set_visibility(bool(ids))
        for element, update in self._watchers:
            if not element.is_deleted:
                update()
