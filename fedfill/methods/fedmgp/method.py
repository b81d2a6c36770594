"""FedMGP's round."""

from typing import Any

from fedfill.base.model_files import revision
from fedfill.data.classes import ClassMap
from fedfill.engine.client import AnyOp
from fedfill.engine.forecast import Forecast
from fedfill.engine.graph import Handle
from fedfill.engine.method import Method
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Run
from fedfill.methods.fedmgp import steps
from fedfill.methods.fedmgp.client import ADOPT, EXAMINE, TEST, TRAIN
from fedfill.methods.fedmgp.export import export
from fedfill.methods.fedmgp.presentation import PRESENTATION
from fedfill.methods.fedmgp.prompted_clip import ClipBlueprint, clip_input
from fedfill.methods.fedmgp.records import State
from fedfill.methods.fedmgp.settings import FedMgpSettings
from fedfill.modalities.image.medium import Images
from fedfill.modalities.run_data import Sampling


class FedMgp(Method[State]):
    state = State
    presentation = PRESENTATION
    blueprints = (ClipBlueprint,)

    def round(self, r: Round, state: Handle[State]) -> Handle[State]:
        updates = r.ask_each(TRAIN, r.cohort, steps.prompts_for, state)  # they select there too
        aggregated = r.step(steps.aggregate, state, updates)
        scores = r.ask_each(ADOPT, r.cohort, steps.slots_for, aggregated)
        r.step(steps.score, scores)
        return aggregated

    def operations(self) -> list[AnyOp]:
        return [TRAIN, ADOPT, EXAMINE, TEST]

    def begin(self, run: Run) -> State:
        return State(initial=run.classifier.weights())

    def export(self, r: Round, state: State) -> dict[str, Any]:
        return export(r, state)

    def medium(self) -> Images:
        size = clip_input(self._own.model).image_size
        return Images(size, pixel_range=self.settings.model.pixel_range)

    def sampling(self) -> Sampling:
        own = self._own
        limits = {"fedmgp.novel_classes": own.novel_classes, "fedmgp.shots": own.shots is not None}
        return Sampling(own.base_classes, own.shots, " or ".join(filter(limits.get, limits)))

    def blueprint(self, classes: ClassMap) -> ClipBlueprint:
        return ClipBlueprint(
            architecture=self._own.model,
            classes=classes.names,
            subjects=tuple(map(classes.subject, classes.names)),
            pixel_range=self.settings.model.pixel_range,
            **vars(clip_input(self._own.model)),
            **self._own.model_dump(include=set(ClipBlueprint.model_fields)),
        )

    def form(self) -> object:
        own, ends = self._own, self.settings.model.pixel_range
        return self.state, own.model, own.groups, own.length, own.modalities, own.slots, ends

    def prepare(self, run: Loaded) -> dict[str, str]:
        return {"CLIP model": revision(self._own.model, "config.json")}

    def forecast(self, run: Loaded) -> Forecast:
        """The first groups go down, and the slots twice down and once up."""
        group = sum(each[0].nbytes for each in run.classifier.weights().values())
        own = self._own
        return Forecast(group * (own.groups + 3 * own.slots), checkpoint_bytes=group * own.groups)

    @property
    def _own(self) -> FedMgpSettings:
        return self.settings.section(FedMgpSettings)
