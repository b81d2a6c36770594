"""The settings as a whole. The defaults suit a user's own photographs."""

from typing import Annotated, Any, Literal, Self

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
    FlickSettings,
    GeneratorSettings,
    PromptSettings,
    ScorerSettings,
)
from fedfill.settings.hpfl import HpflSettings
from fedfill.settings.learning import (
    RehearsalSettings,
    ServerSettings,
    TrainingSettings,
    TuningSettings,
    WarmStartSettings,
)
from fedfill.settings.privacy import PrivacySettings
from fedfill.settings.prompt_learning import FedMgpSettings, FedTextGradSettings
from fedfill.settings.section import (
    Count,
    ImportPath,
    Section,
    Text,
)
from fedfill.settings.sharing import HistorySettings, SharingSettings
from fedfill.settings.speed import DaskSettings, SpeedSettings

SMALL_CNN = "small-cnn"
SMALL_AUDIO = "small-audio"


class ModelSettings(Section):
    name: Text = "resnet18.a1_in1k"
    """A timm model, `local-dir:FOLDER` for a saved one, `small-cnn`, or for clips `small-audio`."""
    code: ImportPath | None = None
    """Your own network, as `MODULE:FUNCTION`, in place of `name`."""
    pretrained: bool = True
    """Start a timm model from its published weights."""
    image_size: Annotated[int, Field(ge=8, le=1024)] = 224
    """Side of the square, in pixels, that images are resized to."""


class Settings(Section):
    format: Literal[1] = 1
    """Version of this file format."""
    method: Literal["fedavg", "flick", "fedmgp", "fedtextgrad"] = "flick"
    """What a round does."""
    seed: Annotated[int, Field(ge=0)] = 0
    """Source of every random draw."""
    rounds: Count = 150
    """Rounds to run. Raising it extends a finished run."""
    workers: Count = 2
    """Tasks that run at once. It does not change the result."""
    threads: Count | None = None
    """CPU threads for each client. Without it, half the cores."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where models run. `auto` prefers CUDA, then MPS."""
    subflows: bool = True
    """Show each round as a Prefect subflow. Turn it off for many tiny rounds."""
    tasks: bool | Literal["auto"] = "auto"
    """Record each step as a Prefect task. `auto` does, with subflows or a server of your own."""
    data: DataSettings = DataSettings()
    clients: ClientSettings = ClientSettings()
    sites: SiteSettings = SiteSettings()
    audio: AudioSettings = AudioSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    server: ServerSettings = ServerSettings()
    tuning: TuningSettings = TuningSettings()
    flick: FlickSettings = FlickSettings()
    warm_start: WarmStartSettings = WarmStartSettings()
    rehearsal: RehearsalSettings = RehearsalSettings()
    hpfl: HpflSettings = HpflSettings()
    fedmgp: FedMgpSettings = FedMgpSettings()
    fedtextgrad: FedTextGradSettings = FedTextGradSettings()
    captioner: CaptionerSettings = CaptionerSettings()
    captions: CaptionRules = CaptionRules()
    prompts: PromptSettings = PromptSettings()
    embedder: EmbedderSettings = EmbedderSettings()
    generator: GeneratorSettings = GeneratorSettings()
    speech: SpeechSettings = SpeechSettings()
    privacy: PrivacySettings = PrivacySettings()
    budget: BudgetSettings = BudgetSettings()
    stopping: StoppingSettings = StoppingSettings()
    promotion: PromotionSettings = PromotionSettings()
    scorer: ScorerSettings = ScorerSettings()
    history: HistorySettings = HistorySettings()
    sharing: SharingSettings = SharingSettings()
    speed: SpeedSettings = SpeedSettings()
    dask: DaskSettings = DaskSettings()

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
        judged = {
            "fedtextgrad": self.method == "fedtextgrad",
            "stopping.patience": self.stopping.patience,
            "warm_start.guarded": self.warm_start.enabled and self.warm_start.guarded,
            "rehearsal.steps": self.rehearses and self.rehearsal.steps,
        }
        if not self.data.validation_fraction and (key := next(filter(judged.get, judged), None)):
            raise ValueError(f"{key} needs a data.validation_fraction above 0")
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
        if generator.code and (generator.queue or generator.backend != "diffusers"):
            raise ValueError("generator.code goes with no generator.queue, and no other backend")
        if self.privacy.weights_epsilon and self.hpfl.enabled:
            raise ValueError("HPFL's plug-ins and markers would undo privacy.weights_epsilon")
        if (self.history.git or self.history.endpoint_url) and not self.history.remote:
            raise ValueError("history.git and history.endpoint_url need history.remote")
        return self

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        is_audio, backend = self.data.kind == "audio", self.generator.backend
        if (self.data.kind == "text") != (self.method == "fedtextgrad"):
            raise ValueError("data.kind: text and method: fedtextgrad need each other")
        if self.data.kind != "image" and (self.model.code or self.generator.code):
            raise ValueError("model.code and generator.code are for images")
        if is_audio and self.method == "fedmgp":
            raise ValueError("fedmgp uses CLIP, which reads only images")
        if is_audio != (self.model.name == SMALL_AUDIO):
            raise ValueError(f"data.kind: audio and model.name: {SMALL_AUDIO} need each other")
        if backend == ("openai" if is_audio else "piper"):
            raise ValueError(f"generator.backend: {backend} cannot make {self.data.kind} data")
        return self

    @model_validator(mode="after")
    def _suits_its_method(self) -> Self:
        training, server = self.training, self.server
        remembers = training.control or training.dynamic
        if remembers and (server.rule != "mean" or server.clip):
            raise ValueError(
                "training.control and training.dynamic add clients' terms unchecked. Set them to 0"
                " to use server.rule or server.clip"
            )
        if self.method == "fedtextgrad" and self.prompts.writer == "template":
            raise ValueError("fedtextgrad needs a language model as prompts.writer")
        for_whole_models = {
            "warm_start": self.warm_start.enabled,
            "hpfl": self.hpfl.enabled,
            "privacy": self.privacy.protects,
            "model.code": self.model.code,
            "tuning": self.tuning.enabled,
            "training.control or training.dynamic": remembers,
            "training.own_layers": training.own_layers != "none",
        }
        unfit = next(filter(for_whole_models.get, for_whole_models), None)
        if unfit and self.exchanges_prompts:
            raise ValueError(f"{unfit} does not go with {self.method}")
        return self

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
        return self.tuning.uses_group_norm or bool(self.privacy.weights_epsilon)

    @property
    def exchanges_prompts(self) -> bool:
        return self.method in ("fedmgp", "fedtextgrad")

    @property
    def averages_small_cnn(self) -> bool:
        return (self.method, self.model.name, self.model.code) == ("fedavg", SMALL_CNN, None)

    @property
    def generates(self) -> bool:
        return self.method == "flick" or self.warm_start.enabled

    @property
    def rehearses(self) -> bool:
        rehearsal = self.rehearsal
        return self.warm_start.enabled and bool(rehearsal.steps or rehearsal.client_images)

    @property
    def warm_start_writes(self) -> bool:
        """A gallery reads no prompt, so a warm start from one asks nobody for any."""
        return self.warm_start.enabled and self.generator.gallery is None

    @property
    def writes(self) -> bool:
        return self.warm_start_writes or (self.method == "flick" and self.flick.commonsense)

    @property
    def flick_captions(self) -> bool:
        return self.data.kind == "image" and self.method == "flick" and self.flick.captions

    @property
    def warm_start_captions(self) -> bool:
        return self.data.kind == "image" and self.warm_start_writes and self.warm_start.captions

    @property
    def wants_captions(self) -> bool:
        return self.flick_captions or self.warm_start_captions

    def services(self) -> dict[str, EndpointSettings]:
        """The endpoints that generation calls, by their section."""
        draws = self.generates and self.generator.gallery is None
        writes = self.writes or self.method == "fedtextgrad"
        used = {
            "prompts": writes and self.prompts.writer == "openai",
            "generator": draws and self.generator.backend == "openai",
        }
        return {section: getattr(self, section) for section in used if used[section]}

    def unpriced(self) -> list[str]:
        """The prices without which the fees are unknown."""
        prices = {"prompts": "price_per_million_tokens", "generator": "price_per_image"}
        return [
            f"{section}.{prices[section]}"
            for section, service in self.services().items()
            if getattr(service, prices[section]) is None
        ]
