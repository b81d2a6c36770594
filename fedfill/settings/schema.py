"""The settings that all methods share. The defaults suit a user's own photographs."""

from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from fedfill.settings.audio import AudioSettings, SpeechSettings
from fedfill.settings.captions import CaptionRules
from fedfill.settings.data import DataSettings
from fedfill.settings.federation import (
    ClientSettings,
    PromotionSettings,
    SiteSettings,
    StoppingSettings,
)
from fedfill.settings.generation import (
    BudgetSettings,
    CaptionerSettings,
    EmbedderSettings,
    EndpointSettings,
    GeneratorSettings,
    PromptSettings,
    ScorerSettings,
)
from fedfill.settings.learning import ServerSettings, TrainingSettings, TuningSettings
from fedfill.settings.model import SMALL_AUDIO, ModelSettings
from fedfill.settings.privacy import PrivacySettings, SecureSettings
from fedfill.settings.section import (
    Count,
    Role,
    Section,
    Text,
)
from fedfill.settings.sharing import HistorySettings, SharingSettings
from fedfill.settings.speed import DaskSettings, SpeedSettings
from fedfill.settings.tracking import TrackingSettings

Own = TypeVar("Own", bound=Section)


class Settings(Section):
    """The shared sections. `settings.whole` adds those that the installed methods bring."""

    format: Literal[1] = 1
    """Version of this file format."""
    method: Annotated[Text, Role.IDENTITY]
    """What a round does. Methods that their own section switches on are added with `+`."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Source of every random draw."""
    rounds: Annotated[Count, Role.MAY_CHANGE] = 150
    """Most rounds to run."""
    workers: Annotated[Count, Role.NO_EFFECT | Role.LOCAL] = 2
    """Tasks that run at once."""
    threads: Count | None = None
    """CPU threads for each client. Without it, half the cores, and all of them to embed."""
    device: Annotated[Literal["auto", "cpu", "cuda", "mps"], Role.LOCAL] = "auto"
    """Where models run. `auto` prefers `cuda`, then `mps`, then `cpu`."""
    subflows: Annotated[bool, Role.NO_EFFECT | Role.LOCAL] = True
    """Show each round as a Prefect subflow."""
    tasks: Annotated[bool | Literal["auto"], Role.NO_EFFECT | Role.LOCAL] = "auto"
    """Record each step as a Prefect task. `auto` does, with subflows or a server of your own."""
    data: DataSettings = DataSettings()
    clients: Annotated[ClientSettings, Role.LOCAL] = ClientSettings()
    sites: Annotated[SiteSettings, Role.MAY_CHANGE | Role.LOCAL] = SiteSettings()
    audio: AudioSettings = AudioSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    server: Annotated[ServerSettings, Role.LOCAL] = ServerSettings()
    tuning: TuningSettings = TuningSettings()
    captioner: CaptionerSettings = CaptionerSettings()
    captions: Annotated[CaptionRules, Role.LOCAL] = CaptionRules()
    prompts: Annotated[PromptSettings, Role.LOCAL] = PromptSettings()
    embedder: Annotated[EmbedderSettings, Role.LOCAL] = EmbedderSettings()
    generator: Annotated[GeneratorSettings, Role.LOCAL] = GeneratorSettings()
    speech: Annotated[SpeechSettings, Role.LOCAL] = SpeechSettings()
    privacy: PrivacySettings = PrivacySettings()
    secure: Annotated[SecureSettings, Role.MAY_CHANGE | Role.LOCAL] = SecureSettings()
    budget: Annotated[BudgetSettings, Role.LOCAL] = BudgetSettings()
    stopping: Annotated[StoppingSettings, Role.LOCAL] = StoppingSettings()
    promotion: Annotated[PromotionSettings, Role.MAY_CHANGE | Role.LOCAL] = PromotionSettings()
    scorer: Annotated[ScorerSettings, Role.LOCAL] = ScorerSettings()
    history: Annotated[HistorySettings, Role.NO_EFFECT | Role.LOCAL] = HistorySettings()
    sharing: Annotated[SharingSettings, Role.MAY_CHANGE | Role.OWN] = SharingSettings()
    speed: Annotated[SpeedSettings, Role.LOCAL] = SpeedSettings()
    dask: Annotated[DaskSettings, Role.NO_EFFECT | Role.OWN] = DaskSettings()
    tracking: Annotated[TrackingSettings, Role.NO_EFFECT | Role.OWN] = TrackingSettings()

    @field_validator("format", mode="before")
    @classmethod
    def _known_format(cls, version: Any) -> Any:
        if version != 1:
            raise ValueError("this fedfill reads format 1; upgrade it to read a newer one")
        return version

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if not self.sites.exchange and self.data.train is None:
            raise ValueError(
                "data.train is needed. Set it, or start from a task such as --preset demo"
            )
        if self.sites.exchange and self.data.kind != "text" and len(self.data.classes) < 2:
            raise ValueError("data.classes must list the classes, as the coordinator has no data")
        if self.stopping.patience and not self.data.validation_fraction:
            raise ValueError("stopping.patience needs a data.validation_fraction above 0")
        return self

    @model_validator(mode="after")
    def _enough_clients(self) -> Self:
        clients = self.clients
        if clients.pooled and self.sites.exchange:
            raise ValueError("clients.pooled is for simulations")
        counted = clients.partition != "natural" and not self.sites.exchange
        if counted and clients.per_round > clients.count:
            raise ValueError(
                f"clients.per_round is {clients.per_round}, but clients.count is {clients.count}"
            )
        return self

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        generator = self.generator
        if self.budget.max_money is not None and (unpriced := self.unpriced()):
            raise ValueError(f"budget.max_money needs {' and '.join(unpriced)}")
        if generator.queue and (generator.backend != "diffusers" or generator.gallery):
            raise ValueError("generator.queue is for diffusers, not for a gallery or a service")
        if not generator.exists and (generator.queue or generator.backend == "openai"):
            raise ValueError("generator.queue and generator.backend: openai need a generator.model")
        if generator.code and (generator.queue or generator.backend != "diffusers"):
            raise ValueError("generator.code goes with no generator.queue, and no other backend")
        if (self.history.git or self.history.endpoint_url) and not self.history.remote:
            raise ValueError("history.git and history.endpoint_url need history.remote")
        return self

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        is_audio, backend = self.data.kind == "audio", self.generator.backend
        if self.data.kind != "image" and (self.model.code or self.generator.code):
            raise ValueError("model.code and generator.code are for images")
        if is_audio != (self.model.name == SMALL_AUDIO) and not self.model.is_encoder:
            raise ValueError(
                f"data.kind: audio and model.name: {SMALL_AUDIO}, or a Whisper, need each other"
            )
        if backend == ("openai" if is_audio else "piper"):
            raise ValueError(f"generator.backend: {backend} cannot make {self.data.kind} data")
        return self

    def reads(self, key: str) -> bool:
        """Whether the run reads this setting, or all of this section."""
        raise NotImplementedError

    def section(self, kind: type[Own]) -> Own:
        """One that a method brings."""
        return next(each for each in vars(self).values() if isinstance(each, kind))

    @property
    def reaches_out(self) -> bool:
        """Whether clients run on other machines."""
        return bool(self.sites.exchange or self.dask.address)

    @property
    def draws_on_cluster(self) -> bool:
        own = self.generator
        by_diffusers = own.backend == "diffusers" and not (own.gallery or own.code or own.queue)
        return bool(self.dask.address) and self.generates and by_diffusers

    @property
    def uses_group_norm(self) -> bool:
        """BatchNorm lets one image change the gradients of others, which DP-SGD cannot bound."""
        private = self.privacy.weights_epsilon and self.model.trains == "all"
        return self.tuning.uses_group_norm or bool(private)

    @property
    def generates(self) -> bool:
        return self.reads("generator")

    @property
    def wants_captions(self) -> bool:
        return self.reads("captioner")

    def services(self) -> dict[str, EndpointSettings]:
        """The endpoints that generation calls, by their section."""
        draws = self.generates and self.generator.gallery is None
        used = {
            "prompts": self.reads("prompts.writer") and self.prompts.writer == "openai",
            "generator": draws and self.generator.backend == "openai",
        }
        return {section: getattr(self, section) for section in used if used[section]}

    def sources(self) -> dict[str, str]:
        """The data that this machine reads, by its setting."""
        named = {
            "data.train": None if self.sites.exchange else self.data.train,
            "data.test": self.data.test,
            "generator.gallery": self.generator.gallery if self.generates else None,
        }
        return {key: source for key, source in named.items() if source}

    def unpriced(self) -> list[str]:
        """The prices without which the fees are unknown."""
        prices = {"prompts": "price_per_million_tokens", "generator": "price_per_image"}
        return [
            f"{section}.{prices[section]}"
            for section, service in self.services().items()
            if getattr(service, prices[section]) is None
        ]
