"""The public way to an exported model. docs/python.md describes it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from fedfill.apps.inference.declining import Declining
from fedfill.apps.inference.evaluation import Answered, Assessment
from fedfill.apps.inference.lists import Lists
from fedfill.apps.inference.loaded import LoadedModel
from fedfill.apps.inference.prediction import Prediction, predict
from fedfill.apps.inference.reading import read_labelled
from fedfill.apps.inference.rules import as_its_run_reads
from fedfill.apps.inference.used_files import Digests, UsedFile
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.runs.origin import Origin, read_origin
from fedfill.settings.assignments import Given, as_assignments

Place = str | Path


class Model:
    """A classifier, from its folder or its run's. It is loaded once.

    `settings` say how to read data, as `--set` does. Without any, it is read as the run read.
    """

    def __init__(
        self,
        path: Place,
        *,
        device: Literal["auto", "cpu", "cuda", "mps"] = "auto",
        plug_in: str | None = None,
        global_head: bool = False,
    ) -> None:
        self._path = str(path)
        self._loaded = LoadedModel.load(self._path, choose_device(device), plug_in, global_head)

    def __repr__(self) -> str:
        return f"Model({self._loaded.folder.url!r})"

    @property
    def classes(self) -> tuple[str, ...]:
        """In the order of its outputs."""
        return self._loaded.classifier.blueprint.classes

    @property
    def noun(self) -> str:
        """What it takes: "image" or "clip"."""
        return self._loaded.classifier.blueprint.medium.kind.noun

    @property
    def origin(self) -> Origin | None:
        """Its run, date, release and data digest. A model of an earlier release has none."""
        return read_origin(self._loaded.folder)

    def predict(
        self,
        paths: Place | Iterable[Place],
        *,
        unsure: int | None = None,
        none_of_these: int | None = None,
        skip_unreadable: bool = False,
        settings: Given | None = None,
    ) -> list[Prediction]:
        """For files, folders of them, or lists. The two rates of declining are in percent."""
        declining = Declining.at(self._loaded, unsure, none_of_these)
        places = [*map(str, [paths] if isinstance(paths, Place) else paths)]
        with as_its_run_reads(self._path, as_assignments(settings)) as rules:
            how = skip_unreadable, rules, bool(settings), declining
            return predict(self._loaded, places, *how)[0]

    def evaluate(
        self,
        data: Place,
        *,
        against: "Model | None" = None,
        run: Place | None = None,
        skip_unreadable: bool = False,
        settings: Given | None = None,
    ) -> Assessment:
        """`run` has the list of what it was trained on, where the model has left that folder."""
        models = [(self._loaded, self._lists(run))]
        models += [(against._loaded, against._lists())] if against else []
        with as_its_run_reads(self._path, as_assignments(settings)) as rules:
            how = str(data), skip_unreadable, rules, bool(settings)
            first, *other = (
                Answered.of(model, lists, read_labelled(model.classifier, *how))
                for model, lists in models
            )
        return first.assess(*other)

    def files(
        self, data: Place, *, run: Place | None = None, settings: Given | None = None
    ) -> list[UsedFile]:
        """Whether it was trained, validated or tested on each."""
        lists, origin = self._lists(run), self.origin
        if not origin or not lists.usage.by_run:
            raise InputError(f"Nothing says what {self._path} was trained on: {lists.doubt}.")
        lists.warn()
        medium = self._loaded.classifier.blueprint.medium
        with as_its_run_reads(self._path, as_assignments(settings)) as rules:
            digests = Digests.of(str(data), medium, rules, bool(settings))
        return digests.used(lists.usage.by_run, origin.run)

    def _lists(self, run: Place | None = None) -> Lists:
        return Lists.of(self._loaded.folder, str(run) if run else None)
