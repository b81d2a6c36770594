"""A generator of spoken words, each in a manner that its seed decides."""

from collections.abc import Sequence

import numpy as np

from fedfill.modalities.audio.voices import ENDINGS, Manner, Voices
from fedfill.settings.audio import SpeechSettings
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin

MOST_CHARACTERS = 200


class Speech:
    batch_size = 50
    concurrency = 1

    def __init__(self, settings: SpeechSettings) -> None:
        self._settings, self._voices = settings, Voices(settings.voices)
        revisions = self._voices.revisions
        self.origin = Origin(
            backend="piper", model=" ".join(revisions), revision=" ".join(revisions.values())
        )

    def fits(self, prompt: str) -> bool:
        return len(prompt) <= MOST_CHARACTERS

    def draw(self, orders: Sequence[Order]) -> list[Drawing]:
        return [self.say(order.prompt, self._manner(order.seed)) for order in orders]

    def say(self, text: str, manner: Manner) -> Drawing:
        return Drawing.of_sound(*self._voices.say(text, manner), manner)

    def _manner(self, seed: int) -> Manner:
        random, settings = np.random.default_rng(seed), self._settings
        name = settings.voices[random.integers(len(settings.voices))]
        return Manner(
            voice=name,
            revision=self._voices.revisions[name],
            speaker=int(random.integers(self._voices.speakers(name))),
            speed=round(settings.speed ** random.uniform(-1, 1), 3),
            pitch=round(settings.pitch ** random.uniform(-1, 1), 3),
            ending=ENDINGS[random.integers(len(ENDINGS))],
        )
