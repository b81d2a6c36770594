"""The owner's rules, put between the captioner and everything else."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from PIL import Image

from fedfill.base.model_files import loading
from fedfill.settings.captions import CaptionRules
from fedfill.synthesis.captioner import Captioner

NOT_A_NAME = "MISC"  # nationalities, languages and the like

logger = logging.getLogger(__name__)


class CaptionFilter:
    """A caption is held back whole. With words cut out, the rest could still give them away."""

    def __init__(self, rules: CaptionRules, device: torch.device) -> None:
        self._rules = rules
        # YAML reads `- St. Anne, tattoo` as one entry.
        entries = (part.strip() for entry in rules.deny for part in re.split("[,;\n]", entry))
        self._denied = {entry: _plain(entry) for entry in entries if entry}
        self._tagger = None
        if rules.no_names:
            from transformers import pipeline

            with loading("captions.names_model", rules.names_model) as location:
                self._tagger = pipeline(
                    "token-classification", location, aggregation_strategy="simple", device=device
                )

    def allows(self, caption: str) -> bool:
        return not self.objection(caption)

    def objection(self, caption: str) -> str | None:
        for entry, words in self._denied.items():
            if words in _plain(caption) if words.strip() else entry in caption:
                return f'has "{entry}"'
        if self._rules.no_numbers and any(map(str.isnumeric, caption)):
            return "has a number"
        tags = self._tagger(caption) if self._tagger and caption else []
        return "has a name" if any(tag["entity_group"] != NOT_A_NAME for tag in tags) else None


@dataclass(frozen=True)
class FilteredCaptioner:
    """Gives an empty caption in place of each that may not leave."""

    captioner: Captioner | None
    filter: CaptionFilter

    def caption(self, images: Sequence[Image.Image]) -> list[str]:
        if self.captioner is None:
            return [""] * len(images)
        return [self._checked(caption) for caption in self.captioner.caption(images)]

    def _checked(self, caption: str) -> str:
        if objection := self.filter.objection(caption):
            logger.info("Held back a caption that %s: %s", objection, caption)
        return "" if objection else caption


def _plain(text: str) -> str:
    """Each word after a space. Captioners drop case and accents, and space out punctuation."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return " " + " ".join(re.findall(r"[^\W_]+", "".join(letters).casefold()))
