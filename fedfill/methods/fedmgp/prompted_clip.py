"""A frozen CLIP or SigLIP with groups of learnt text and visual prompts at its inputs."""

from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, Literal, Self

import torch
from torch import nn
from torch.nn import functional

from fedfill.base.errors import InputError
from fedfill.methods.fedmgp.settings import (
    FedMgpSettings,
    Groups,
    Inference,
    Modalities,
    PromptLength,
)
from fedfill.synthesis.towers import Towers, described
from fedfill.training.blueprints import OfImages

# These a site allows, unless it lists any.
KNOWN_MODELS = (FedMgpSettings().model, "google/siglip-base-patch16-224", "pocket:clip")
TEXT, VISUAL = "text", "visual"
TEXT_DEVIATION = VISUAL_DEVIATION = 0.02

# The hooks read the prompt from here, so threads that share a model never see each other's.
_prompt: ContextVar[torch.Tensor | None] = ContextVar("prompt", default=None)


class ClipBlueprint(OfImages):
    """Its weights are prompts alone, and its architecture is the frozen model that they are for."""

    kind: Literal["clip-prompts"] = "clip-prompts"
    subjects: tuple[str, ...]
    template: str
    groups: Groups
    length: PromptLength
    modalities: Modalities
    text_noise: float
    inference: Inference

    def build(self, pretrained: bool = False, code: str | None = None) -> nn.Module:
        return PromptedClip(self)

    def is_allowed(self, listed: Collection[str] | None) -> bool:
        return self.architecture in (KNOWN_MODELS if listed is None else listed)


@dataclass(frozen=True)
class ClipInput:
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]


@cache
def clip_input(model: str) -> ClipInput:
    config, processor = described("fedmgp.model", model)
    size, wanted = config.vision_config.image_size, processor.image_processor
    return ClipInput(size, tuple(wanted.image_mean), tuple(wanted.image_std))


class FrozenClip(Towers):
    """It is no module, so it stays out of state dictionaries, and all copies share it."""

    def __init__(self, name: str) -> None:
        super().__init__("fedmgp.model", name)
        self.model.requires_grad_(False)
        self.token_embedding = self.model.text_model.embeddings.token_embedding
        self.token_embedding.register_forward_hook(partial(_replace_tokens, self.first_word))
        self.model.vision_model.embeddings.register_forward_hook(_append_tokens)

    def __deepcopy__(self, _: Any) -> Self:
        return self

    def encode(self, modality: str, inputs: torch.Tensor, prompt: torch.Tensor | None) -> Any:
        """Unit vectors for token ids or normalised images. Each row has its own prompt."""
        model, before = self.model, _prompt.set(prompt)
        if model.device != inputs.device:
            model.to(inputs.device)
        try:
            tower = model.get_text_features if modality == TEXT else model.get_image_features
            return functional.normalize(tower(inputs).pooler_output)
        finally:
            _prompt.reset(before)


frozen_clip = lru_cache(maxsize=1)(FrozenClip)


class PromptedClip(nn.Module):
    tokens: torch.Tensor

    def __init__(self, blueprint: ClipBlueprint) -> None:
        super().__init__()
        self.clip, self._blueprint = frozen_clip(blueprint.architecture), blueprint
        tokens, replaces_words = _tokenise(self.clip, blueprint)
        self.register_buffer("tokens", tokens, persistent=False)
        config, shape = self.clip.model.config, (blueprint.groups, blueprint.length)
        text = torch.randn(*shape, config.text_config.hidden_size)
        if replaces_words and blueprint.modalities != VISUAL:
            opening = tokens[0, self.clip.first_word :][: blueprint.length]
            words = self.clip.token_embedding.weight.cpu()[opening]
            text = words + blueprint.text_noise * text
        else:
            text = TEXT_DEVIATION * text
        visual = VISUAL_DEVIATION * torch.randn(*shape, config.vision_config.hidden_size)
        self.text = nn.Parameter(text) if blueprint.modalities != VISUAL else None
        self.visual = nn.Parameter(visual) if blueprint.modalities != TEXT else None

    def image_features(self, images: torch.Tensor) -> torch.Tensor:
        """(groups, images, width)"""
        return self._features(VISUAL, images, self.visual)

    def class_features(self, classes: int | None = None) -> torch.Tensor:
        """(groups, classes, width), for the first so many classes."""
        return self._features(TEXT, self.tokens[:classes], self.text)

    def group_logits(self, images: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return self.clip.logits(images, classes)

    def combine(self, images: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        """From the groups' features, one row of logits for each image."""
        rule = self._blueprint.inference
        if rule == "mean_features":
            return self.group_logits(*(functional.normalize(f.mean(0)) for f in (images, classes)))
        logits = self.group_logits(images, classes)
        if rule == "most_confident":
            surest = logits.softmax(2).amax(2).argmax(0)
            return logits.take_along_dim(surest[None, :, None], 0)[0]
        return logits[0] if rule == "first_group" else logits.mean(0)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.combine(self.image_features(images), self.class_features())

    def _features(
        self, modality: str, inputs: torch.Tensor, prompts: torch.Tensor | None
    ) -> torch.Tensor:
        groups, count = self._blueprint.groups, inputs.shape[0]
        if prompts is None:
            return self.clip.encode(modality, inputs, None).expand(groups, -1, -1)
        rows = torch.cat([inputs] * groups), prompts.repeat_interleave(count, 0)
        return self.clip.encode(modality, *rows).unflatten(0, (groups, count))


def _tokenise(clip: FrozenClip, blueprint: ClipBlueprint) -> tuple[torch.Tensor, bool]:
    """Also whether the prompts replace the template's own words. They never replace a subject."""
    tokenizer = clip.processor.tokenizer
    lead = tokenizer.tokenize(blueprint.template.partition("{subject}")[0].strip())
    replaces_words = blueprint.length <= len(lead) or blueprint.modalities == VISUAL
    room = 0 if replaces_words else blueprint.length
    texts = [blueprint.template.replace("{subject}", subject) for subject in blueprint.subjects]
    longest = room + max(map(len, tokenizer(texts, verbose=False).input_ids))
    if longest > (most := clip.most_tokens):
        raise InputError(
            f"A class's text has {longest} tokens, and {blueprint.architecture} reads"
            f" {most}. Shorten fedmgp.template or data.classes, or lower fedmgp.length."
        )
    tokens = clip.tokenise(texts).input_ids
    # Copies of the first token hold the places of a prompt, and only padding falls off the end.
    return torch.cat([tokens[:, :1].repeat(1, room), tokens], 1)[:, :most], replaces_words


def _replace_tokens(
    first: int, _module: nn.Module, _inputs: Any, tokens: torch.Tensor
) -> torch.Tensor:
    if (prompt := _prompt.get()) is None:
        return tokens
    return torch.cat([tokens[:, :first], prompt, tokens[:, first + prompt.shape[1] :]], 1)


def _append_tokens(_module: nn.Module, _inputs: Any, tokens: torch.Tensor) -> torch.Tensor:
    return tokens if (prompt := _prompt.get()) is None else torch.cat([tokens, prompt], 1)
