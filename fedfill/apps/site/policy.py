"""site.yaml: the site owner's rules. Nothing that a coordinator sends can change them."""

from typing import Literal, Self

from pydantic import model_validator

from fedfill.settings.captions import CaptionRules
from fedfill.settings.data import Reading
from fedfill.settings.generation import CaptionerSettings, EndpointSettings, ScorerSettings
from fedfill.settings.privacy import Delta, Epsilon, PrivacySettings
from fedfill.settings.section import (
    Amount,
    Count,
    Fraction,
    ImportPath,
    Key,
    NonNegative,
    Section,
    Text,
)
from fedfill.settings.speed import SpeedSettings

# What a coordinator may choose among, where the site has named no model of its own.
KNOWN_CAPTIONERS = (
    CaptionerSettings().model,
    "HuggingFaceTB/SmolVLM-256M-Instruct",
    "pocket:captioner",
)
KNOWN_CLIPS = (ScorerSettings().model, "openai/clip-vit-base-patch16", "pocket:clip")
KNOWN_SOLVERS = tuple(f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))


class SplitPolicy(Section):
    validation: Fraction = 0.1
    """Share of what is not in the test part that steers a run."""
    test: Fraction = 0.2
    """Share that only scores a run's final model."""


class CaptionPolicy(CaptionRules):
    send: bool = False
    """Whether any caption, or any private style, leaves the site."""
    model: Text | None = None
    """The captioner. Without it, the run chooses BLIP, SmolVLM-256M or the pocket one."""
    outside_services: tuple[Text, ...] = ()
    """Who else may see captions or prompts made from them: `workers`, or hosts by name."""


class SecurePolicy(Section):
    required: bool = True
    """Refuse a run in which the coordinator would see this site's own update."""
    least_partners: Count = 2
    """Fewest other sites in a sum that has anything of this one."""
    partners: dict[Text, Key] = {}
    """The only sites that may be those, each with the key that its `site --explain` prints."""
    repeats: bool = False
    """Let a sum be repeated over other sites or data, though that can show this site's part."""
    own_score: bool = True
    """Tell this site's own score. Otherwise it counts only in a sum with like sites."""


class SumsPolicy(Section):
    send: bool = False
    """Whether sums of features may leave outside a secure sum. They can betray single images."""


class MarkerPolicy(Section):
    send: bool = False
    """Whether a plug-in head, noised features and choice of a plug-in leave the site."""
    draws: Count = 1
    """Times that one image's features may be noised. Each new backbone takes one."""
    least_noise: NonNegative = 1.0
    """Lowest weight of the noise that they get, whatever the run asks for."""


class LanguageModelPolicy(EndpointSettings):
    send: bool = False
    """Whether prompts that are written from the site's examples leave the site."""
    writer: Literal["transformers", "openai"] = "transformers"
    """What answers the site's questions. An `openai` endpoint sees them all."""
    model: Text | None = None
    """The solver. Without it, the run may choose a SmolLM2 model, which runs here."""
    critic_model: Text | None = None
    """The critic. Without it, the solver."""
    outside_services: tuple[Text, ...] = ()
    """Hosts that the coordinator may show the site's prompts to, to merge, test or keep them."""

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if self.writer == "openai" and not self.base_url:
            raise ValueError("writer: openai needs base_url, such as https://api.openai.com/v1")
        return self


class PrivacyPolicy(Section):
    max_captions_epsilon: Epsilon | None = None
    """Send only private summaries, and spend at most this on them, over all runs."""
    max_weights_epsilon: Epsilon | None = None
    """Send only weights from DP-SGD and noised sums, and spend at most this, over all runs."""
    max_delta: Delta = 1e-5
    """Highest δ for those."""
    colluders: Amount = 1
    """Fewest colluding partners that shared noise must allow for."""
    scorer: Text | None = None
    """What sorts images into styles. Without it, the run chooses SigLIP, CLIP or the pocket one."""
    validation_counts: bool | None = None
    """Whether exact counts of right answers leave, or none. Without it, an ε noises them."""

    def applied_to(self, asked: PrivacySettings) -> PrivacySettings:
        def stricter(*limits: float | None) -> float | None:
            return min(filter(None, limits), default=None)

        allowed = {
            "captions_epsilon": stricter(asked.captions_epsilon, self.max_captions_epsilon),
            "weights_epsilon": stricter(asked.weights_epsilon, self.max_weights_epsilon),
            "delta": min(asked.delta, self.max_delta),
            "colluders": max(asked.colluders, self.colluders),
        }
        return asked.model_copy(update=allowed)


class Policy(Section):
    format: Literal[1] = 1
    """Version of this file format."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """Where models run."""
    threads: Count | None = None
    """Most CPU threads to use. Without it, as many as the run asks for, up to all."""
    skip_unreadable: bool = False
    """Leave out unreadable images, instead of refusing to take part."""
    models: list[Text] | None = None
    """The models that a run may choose. Without it, timm's and those that fedfill names."""
    model_code: ImportPath | None = None
    """Where this machine has the run's own network, as `MODULE:FUNCTION`."""
    max_megabytes: Count = 2000
    """Largest message to accept."""
    least_count: Count = 10
    """Fewest real images that any reply may rest on."""
    data: Reading = Reading()
    split: SplitPolicy = SplitPolicy()
    captions: CaptionPolicy = CaptionPolicy()
    speed: SpeedSettings = SpeedSettings()
    privacy: PrivacyPolicy = PrivacyPolicy()
    secure: SecurePolicy = SecurePolicy()
    sums: SumsPolicy = SumsPolicy()
    markers: MarkerPolicy = MarkerPolicy()
    language_model: LanguageModelPolicy = LanguageModelPolicy()
