"""What a method supplies. docs/extending.md builds one step by step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic, TypeVar

from fedfill.base.errors import InputError
from fedfill.data.classes import ClassMap
from fedfill.data.modality import Medium
from fedfill.engine.client import AnyOp, Client
from fedfill.engine.forecast import Forecast
from fedfill.engine.graph import Handle
from fedfill.engine.payload import Payload
from fedfill.engine.plug_ins import PlugIns
from fedfill.engine.presentation import Presentation
from fedfill.engine.round import Round
from fedfill.engine.run import Loaded, Run, Stacks
from fedfill.modalities.registry import MODALITIES
from fedfill.modalities.run_data import RunData, Sampling
from fedfill.runs.privacy.allotment import SCORING_ROUNDS, Allotment
from fedfill.settings import Settings, resolve
from fedfill.settings.federation import StoppingSettings
from fedfill.settings.registry import RECOMMENDED, declarations
from fedfill.settings.whole import stack
from fedfill.storage.message import Message
from fedfill.training.blueprints import Blueprint
from fedfill.training.classifier import Weights

State = TypeVar("State", bound=Payload)


class Method(ABC, Generic[State]):
    """It holds only the settings. All that survives a round is in its state.

    A method that builds on another is its subclass, and calls `super()` for what it leaves as it
    is. Those that are switched on together become the bases of one class.
    """

    state: type[State]
    # How reports show its own part. Those of the methods that it builds on are shown too.
    presentation: ClassVar[Presentation] = Presentation()
    blueprints: ClassVar[tuple[type[Blueprint], ...]] = ()  # of any new kinds of model
    plug_ins: ClassVar[type[PlugIns] | None] = None  # if it gives exported models other heads
    scoring_advice: ClassVar[str] = ""  # if its model is a text, which `evaluate` cannot load
    serves_weights: ClassVar[bool] = False  # whether `served` gives any, which a schedule promotes

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def operations(self) -> list[AnyOp]:
        """All that it may ask of a client. Of two with one name, the later counts."""

    @abstractmethod
    def begin(self, run: Run) -> State: ...

    @abstractmethod
    def round(self, r: Round, state: Handle[State]) -> Handle[State]:
        """Wire the round's steps. The engine then stores, scores and commits what they give."""

    @abstractmethod
    def export(self, r: Round, state: State) -> dict[str, Any]:
        """Write the final model, and return entries for summary.json."""

    def served(self, state: State) -> Weights:
        """The global model, which the engine scores after each round."""
        raise NotImplementedError

    def refit(self, run: Run, state: State, classes: Sequence[str]) -> State:
        """A state that was made for those classes, for the run's own."""
        raise InputError(f"{self.settings.method} cannot go on with other classes.")

    def medium(self) -> Medium | None:
        return MODALITIES[self.settings.data.kind].medium(self.settings)

    def sampling(self) -> Sampling:
        return Sampling()

    def blueprint(self, classes: ClassMap) -> Blueprint | None:
        """None where the model is a text."""
        return None

    def form(self) -> object:
        """What decides the form of a checkpoint, and so must stay in a fork or a later stint."""
        return self.state

    def require_continuation(self, earlier: Settings) -> None:
        """Raise if it cannot take over, after round 1, a run that had those settings."""

    def prepare(self, run: Loaded) -> dict[str, str]:
        """Load its models before round 1, and return digests of any that shape the result."""
        return {}

    def prepare_site(self, client: Client) -> None:
        """Load what a site will need, so that it declines on joining if it cannot."""

    def forecast(self, run: Loaded) -> Forecast:
        return Forecast()

    def stacks(self, data: RunData[Any], cohort: Sequence[str]) -> Stacks:
        return []

    def needs_single_updates(self) -> str | None:
        """Why its sums cannot be secure, if its operations do not show that."""
        return None

    def allotment(self, run: Loaded) -> Allotment:
        return Allotment(rounds=SCORING_ROUNDS if self.settings.stopping.patience else 0)

    def spent(self, run: Run) -> bool:
        """Whether another round would have nothing to do, or no budget for it."""
        return False

    def needs_everyone(self, run: Run, number: int) -> bool:
        """Whether that round's cohort is every client, and not a draw."""
        return False

    def stopping(self, run: Run) -> StoppingSettings:
        """When the engine stops early, and so which round's model is exported."""
        return self.settings.stopping


def method_of(settings: Settings) -> Method[Any]:
    return _combined(tuple(each.code for each in stack(settings)))(settings)


def served_by(settings: Settings, checkpoint: Message) -> Weights:
    method = method_of(settings)
    return method.served(method.state.from_message(checkpoint))


def classes_of(settings: Settings) -> list[type[Method[Any]]]:
    """Each after those that it builds on."""
    return [resolve_name(each.code) for each in stack(settings)]


def installed() -> list[type[Method[Any]]]:
    return [resolve_name(each.code) for each in declarations().values()]


def declared_operations() -> dict[str, list[AnyOp]]:
    """By installed method, all that it may ask and that the one it builds on does not."""
    runs = [resolve(["images", RECOMMENDED, *more]) for more in ((), ("private",))]
    asked = {
        name: [op for settings in runs for op in kind(settings).operations()]
        for name, kind in zip(declarations(), installed(), strict=True)
    }
    inherited = {name: asked.get(each.builds_on or "", []) for name, each in declarations().items()}
    return {
        name: list({id(op): op for op in own if all(op is not o for o in inherited[name])}.values())
        for name, own in asked.items()
    }


def presentations(settings: Settings) -> list[Presentation]:
    return list(dict.fromkeys(each.presentation for each in classes_of(settings)))


@cache
def _combined(codes: tuple[str, ...]) -> type[Method[Any]]:
    return type("Combined", tuple(map(resolve_name, reversed(codes))), {})
