"""The site's policy, put between the captioner and everything else."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from PIL import Image

from fedfill.federation.terms import Silence, Terms
from fedfill.model_files import loading
from fedfill.site.policy import KNOWN_CAPTIONERS, KNOWN_CLIPS, CaptionPolicy, Policy
from fedfill.synthesis.captioner import Captioner

NOT_A_NAME = "MISC"  # nationalities, languages and the like


def reason_for_silence(whole: Policy, terms: Terms) -> Silence | None:
    policy = whole.captions
    if not policy.send:
        return "policy"
    if set(terms.outside_services) - {host.lower() for host in policy.outside_services}:
        return "consent"
    if whole.privacy.applied_to(terms.privacy).captions_epsilon:
        return None if whole.privacy.scorer or terms.scorer in KNOWN_CLIPS else "captioner"
    if policy.model is None and terms.captioner and terms.captioner.model not in KNOWN_CAPTIONERS:
        return "captioner"
    return None


class CaptionFilter:
    """A caption is held back whole. With words cut out, the rest could still give them away."""

    def __init__(self, policy: CaptionPolicy, device: torch.device) -> None:
        self._policy = policy
        self._denied = {_plain(entry): entry for entry in policy.deny if _plain(entry).strip()}
        self._tagger = None
        if policy.send and policy.no_names:
            from transformers import pipeline

            with loading("captions.names_model", policy.names_model) as location:
                self._tagger = pipeline(
                    "token-classification", location, aggregation_strategy="simple", device=device
                )

    def objection(self, caption: str) -> str | None:
        for phrase, entry in self._denied.items():
            if phrase in _plain(caption):
                return f'has "{entry}"'
        if self._policy.no_numbers and any(map(str.isnumeric, caption)):
            return "has a number"
        tags = self._tagger(caption) if self._tagger and caption else []
        return "has a name" if any(tag["entity_group"] != NOT_A_NAME for tag in tags) else None


@dataclass(frozen=True)
class FilteredCaptioner:
    """Gives an empty caption in place of each that may not leave."""

    captioner: Captioner | None
    filter: CaptionFilter
    held_back: Callable[[str, str], None]

    def caption(self, images: Sequence[Image.Image]) -> list[str]:
        if self.captioner is None:
            return [""] * len(images)
        return [self._checked(caption) for caption in self.captioner.caption(images)]

    def _checked(self, caption: str) -> str:
        if objection := self.filter.objection(caption):
            self.held_back(caption, objection)
        return "" if objection else caption


def _plain(text: str) -> str:
    """Each word after a space. Captioners drop case and accents, and space out punctuation."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return " " + " ".join(re.findall(r"[^\W_]+", "".join(letters).casefold()))
