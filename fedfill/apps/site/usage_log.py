"""What a site has given to each run to train, validate and test on. It never leaves."""

from fedfill.apps.site.state import SiteState, needed_whole
from fedfill.engine.client import Client
from fedfill.runs.sides import Sides
from fedfill.runs.usage import Parts, note_use, read_uses


class UsageLog:
    def __init__(self, state: SiteState) -> None:
        self._state = state
        self._noted: tuple[str, object] | None = None

    def sides(self, run: str) -> Sides:
        with needed_whole():
            return Sides(read_uses(self._state.folder, run))

    def note(self, client: Client, run: str) -> None:
        """Before the client answers, so that nothing is used unlisted."""
        train, name = client.data.train, client.name
        if self._noted and self._noted[0] == run and self._noted[1] is train:
            return
        validation, test = client.held_back or (client.data.validation, client.test)
        parts: Parts = {
            (name, "train"): train,
            (name, "validation"): validation,
            (name, "test"): test,
        }
        blueprint = client.network.blueprint if client.network else None
        with needed_whole():
            note_use(self._state.folder, run, client.round, parts, blueprint)
        self._noted = run, train
