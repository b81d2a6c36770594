"""The settings of synthetic data: who captions, writes and draws, and within which budgets."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.hosts import host_of
from fedfill.settings.section import (
    Address,
    Count,
    ImportPath,
    NonNegative,
    Positive,
    Section,
    Share,
    Text,
    Url,
)

OPENAI_URL, OPENAI_KEY = "https://api.openai.com/v1", "OPENAI_API_KEY"


class FlickSettings(Section):
    images_per_class: Annotated[int, Field(ge=1, le=100)] = 5
    """Prompts, and so images, for each weak class in a round (the paper's G)."""
    pool_per_class: Count = 25
    """Most images of a class in the pool. The oldest leave first."""
    accuracy_threshold: Share = 0.9
    """A client is weak on a class where its accuracy on the pool is below this (T_v)."""
    retrieval_threshold: Share = 0.8
    """Cosine between prompts from which a pool image is reused (T_s)."""
    captions: bool = True
    """Ask clients for captions. Without them, prompts come from class names alone."""
    caption_choice: Literal["loss", "random"] = "loss"
    """How a client picks the image of each class to caption."""
    commonsense: bool = True
    """Have the language model write prompts. Without it, they are captions with a new subject."""
    retrieve: bool = True
    """Reuse pool images."""
    compensate: bool = True
    """Send images to the clients that are weak on their class."""
    fine_tune: bool = True
    """Fine-tune the aggregated model on the pool."""
    fine_tune_steps: Count = 5
    """Full-batch Adam steps on the head, and then as many on all weights."""
    head_learning_rate: Positive = 1e-3
    """Adam's rate for the head."""
    full_learning_rate: Positive = 1e-4
    """Adam's rate for all weights."""


class CaptionerSettings(Section):
    model: Text = "Salesforce/blip-image-captioning-large"
    """A transformers image-to-text model: Hub id or folder."""
    max_tokens: Annotated[int, Field(ge=1, le=256)] = 30
    """Longest caption."""


class EndpointSettings(Section):
    base_url: Url | None = None
    """The endpoint, which `openai` needs: `https://api.openai.com/v1`, or a compatible one."""
    api_key_env: Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")] = OPENAI_KEY
    """The environment variable that holds the key. `OPENAI_API_KEY` goes to OpenAI alone."""
    timeout: Positive = 120
    """Seconds to wait for a reply."""

    @property
    def is_openai(self) -> bool:
        return host_of(self.base_url or "") == host_of(OPENAI_URL)


class PromptSettings(EndpointSettings):
    writer: Literal["openai", "transformers", "template"] = "openai"
    """Who writes prompts: an endpoint, a local chat model, or the template alone."""
    model: Text = "gpt-4o-mini"
    """The endpoint's model name, or a Hub id or folder for `transformers`."""
    template: Annotated[str, Field(pattern=r"\{subject\}")] = "a photo of a {subject}"
    """Also stands in for prompts that the language model fails to write."""
    attempts: Annotated[int, Field(ge=1, le=10)] = 3
    """Tries for a prompt before the template stands in."""
    max_tokens: Count = 60
    """Tokens allowed per prompt."""
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.7
    """Sampling temperature."""
    price_per_million_tokens: NonNegative | None = None
    """Your price for output tokens. Input tokens are counted at it too."""


class EmbedderSettings(Section):
    model: Text = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence-transformers model: Hub id or folder."""


class GeneratorSettings(EndpointSettings):
    backend: Literal["diffusers", "openai", "piper"] = "diffusers"
    """What draws the images, unless `gallery` is set. `piper` speaks the prompts."""
    model: Text = "stable-diffusion-v1-5/stable-diffusion-v1-5"
    """A diffusers pipeline (Hub id or folder), or the endpoint's image model."""
    gallery: Text | None = None
    """Ready images, in any form that `data.train` takes, to hand out instead of drawing."""
    code: ImportPath | None = None
    """Your own generator, as `MODULE:FUNCTION`, in place of `backend`."""
    steps: Count = 30
    """Denoising steps."""
    guidance: NonNegative = 7.5
    """Classifier-free guidance scale."""
    size: Annotated[int, Field(ge=8, le=2048, multiple_of=8)] | None = None
    """Side of the drawn square in pixels. Without it, the model's own."""
    seconds: Annotated[float, Field(ge=0.01, le=30)] = 5.0
    """Length of a sound from a text-to-audio pipeline."""
    batch_size: Count | Literal["auto"] = "auto"
    """Images drawn at once. `auto` is 8, or on CUDA 64. It is halved until it fits in memory."""
    attempts: Annotated[int, Field(ge=1, le=10)] = 3
    """Tries for an image that comes back blank, filtered or broken."""
    price_per_image: NonNegative | None = None
    """Your price for an image."""
    queue: Address | None = None
    """The `s3://BUCKET/FOLDER` where `fedfill worker`s listen. Without it, this machine draws."""
    concurrency: Count = 1
    """Most batches that a run has with its workers at once."""

    def batch_on(self, device_type: str) -> int:
        automatic = 64 if device_type == "cuda" else 8
        return automatic if self.batch_size == "auto" else self.batch_size


class BudgetSettings(Section):
    max_images: Annotated[int, Field(ge=0)] | None = None
    """Most images to ask the generator for, failed ones included. Training goes on after that."""
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    """Most tokens for the language model to read and write."""
    max_money: NonNegative | None = None
    """Most to spend on tokens and images, at your prices."""
    max_seconds: NonNegative | None = None
    """Seconds of rounds after which no further round generates."""


class ScorerSettings(Section):
    model: Text = "openai/clip-vit-base-patch16"
    """A transformers CLIP model, for audits and the pool browser: Hub id or folder."""
