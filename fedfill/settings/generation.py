"""The settings of synthetic data: who captions, writes and draws, and within which budgets."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.base.hosts import host_of
from fedfill.settings.section import (
    Address,
    Count,
    ImportPath,
    NonNegative,
    Positive,
    Role,
    Section,
    Text,
    Url,
)

OPENAI_URL, OPENAI_KEY = "https://api.openai.com/v1", "OPENAI_API_KEY"


class CaptionerSettings(Section):
    model: Annotated[Text, Role.LOCAL] = "Salesforce/blip-image-captioning-large"
    """A transformers image-to-text model, or a chat model that reads images."""
    max_tokens: Annotated[int, Field(ge=1, le=256)] = 30
    """Longest caption."""


class EndpointSettings(Section):
    base_url: Annotated[Url | None, Role.MAY_CHANGE | Role.OWN] = None
    """The endpoint, which `openai` needs: `https://api.openai.com/v1`, or a compatible one."""
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$"), Role.NO_EFFECT | Role.OWN] = (
        OPENAI_KEY
    )
    """The environment variable that holds the key. `OPENAI_API_KEY` goes to OpenAI alone."""
    timeout: Annotated[Positive, Role.MAY_CHANGE] = 120
    """Seconds to wait for a reply."""

    @property
    def is_openai(self) -> bool:
        """Its regional hosts too, as `eu.api.openai.com`."""
        return f".{host_of(self.base_url or '')}".endswith(f".{host_of(OPENAI_URL)}")


class PromptSettings(EndpointSettings):
    writer: Literal["openai", "transformers", "template"] = "openai"
    """An `openai` endpoint, a local `transformers` chat model, or the `template` alone."""
    model: Text = "gpt-6-luna"
    """The endpoint's model, or the local one."""
    template: Annotated[str, Field(pattern=r"\{subject\}")] = "a photo of a {subject}"
    """The prompt where no language model writes one."""
    attempts: Annotated[int, Field(ge=1, le=10)] = 3
    """Tries for a prompt before the template stands in."""
    max_tokens: Count = 60
    """Tokens allowed per prompt."""
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.7
    """Sampling temperature, where the model takes one."""
    price_per_million_tokens: Annotated[NonNegative | None, Role.MAY_CHANGE] = None
    """Your price for output tokens, and so for input."""


class EmbedderSettings(Section):
    model: Text = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model, which compares prompts."""


class GeneratorSettings(EndpointSettings):
    backend: Literal["diffusers", "openai", "piper"] = "diffusers"
    """What draws, unless `gallery` is set: `diffusers`, `openai`, or for speech `piper`."""
    model: Text | None = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    """A diffusers pipeline, the endpoint's image model, or `null` where none can run."""
    gallery: Annotated[Text | None, Role.MAY_CHANGE | Role.SOURCE] = None
    """Ready images, laid out like `data.train`, to use instead of drawing."""
    code: Annotated[ImportPath | None, Role.OWN] = None
    """Your own generator, as `MODULE:FUNCTION`, in place of `backend`."""
    steps: Count = 30
    """Denoising steps."""
    guidance: NonNegative = 7.5
    """Classifier-free guidance scale."""
    size: Annotated[int, Field(ge=8, le=2048, multiple_of=8)] | None = None
    """Side of the drawn square in pixels. Without it, the model's own."""
    seconds: Annotated[float, Field(ge=0.01, le=30)] = 5.0
    """Length of a sound from a text-to-audio pipeline."""
    batch_size: Annotated[Count | Literal["auto"], Role.MAY_CHANGE] = "auto"
    """Images drawn at once. `auto` is 8, or on CUDA 64. It is halved until it fits in memory."""
    attempts: Annotated[int, Field(ge=1, le=10)] = 3
    """Tries for an image that comes back blank, filtered or broken."""
    price_per_image: Annotated[NonNegative | None, Role.MAY_CHANGE] = None
    """Your price for an image."""
    queue: Annotated[Address | None, Role.MAY_CHANGE | Role.OWN] = None
    """The `s3://BUCKET/FOLDER` where `fedfill worker`s listen."""
    concurrency: Annotated[Count, Role.NO_EFFECT] = 1
    """Most batches that a run has with its workers at once."""

    @property
    def exists(self) -> bool:
        return bool(self.model or self.gallery or self.code or self.backend == "piper")

    @property
    def named(self) -> str:
        assert self.model, "the settings let no run draw without one"
        return self.model

    def batch_on(self, device_type: str) -> int:
        automatic = 64 if device_type == "cuda" else 8
        return automatic if self.batch_size == "auto" else self.batch_size


class BudgetSettings(Section):
    max_images: Annotated[int, Field(ge=0)] | None = None
    """Most images to ask the generator for, failed ones included."""
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    """Most tokens for the language model to read and write."""
    max_money: NonNegative | None = None
    """Most to spend on tokens and images, at your prices."""
    max_seconds: NonNegative | None = None
    """Seconds of rounds after which no further round generates."""


class ScorerSettings(Section):
    model: Text = "google/siglip-base-patch16-224"
    """A SigLIP or CLIP model, for audits, the pool browser and private captions."""
