"""Clips as a modality, and as the spectrograms that a classifier takes."""

import logging
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedfill.base.errors import InputError
from fedfill.data.entry import Content
from fedfill.data.modality import Augment, Modality, digest_of
from fedfill.data.pixel_view import Pixels
from fedfill.modalities.audio import spectrograms, waves
from fedfill.modalities.audio.spoken_digits import spoken_digits
from fedfill.settings.audio import MOST_SECONDS, SHORT_SECONDS, AudioSettings
from fedfill.settings.learning import Augmentation

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Clips:
    settings: AudioSettings
    size_setting: ClassVar[str] = "audio.seconds"

    @property
    def kind(self) -> Modality:
        return AUDIO

    @property
    def shape(self) -> tuple[int, int, int]:
        return spectrograms.frame_count(self.settings), self.settings.mels, 1

    def read(self, content: Content) -> tuple[Pixels, str]:
        wave = waves.decode(content)
        return spectrograms.to_levels(wave, self.settings), digest_of(wave.tobytes())

    def augmenter(self, settings: Augmentation, random: np.random.Generator) -> Augment:
        from fedfill.modalities.audio.augmentation import AudioAugmenter

        return AudioAugmenter(settings, random)

    def patient(self, content: bytes) -> None:
        """A sound file names nobody."""

    def length_if_cut(self, content: bytes, pixels: Pixels) -> float | None:
        """In seconds."""
        if not pixels[-1].any():
            return None
        frames = len(spectrograms.trimmed(waves.decode(content), self.settings))
        return (frames - 1) * spectrograms.HOP / waves.RATE if frames > len(pixels) else None

    def mind_cuts(self, source: str, lengths: list[float], may_cut: bool) -> None:
        heard = self.settings.seconds
        found = f"{len(lengths):,} clips in {source} are longer than {heard or SHORT_SECONDS:g} s"
        if heard is None and not may_cut:
            longest = math.ceil(10 * max(lengths)) / 10
            whole = f"to {longest:g} to hear all of each, or to less"
            raise InputError(
                f"{found}. Set audio.seconds"
                f" {whole if longest <= MOST_SECONDS else f'to at most {MOST_SECONDS},'}"
                " to hear only the loudest stretch."
            )
        logger.info("%s (audio.seconds). The loudest stretch of each is heard.", found)


AUDIO = Modality(
    name="audio",
    noun="clip",
    formats="WAV, FLAC, OGG, MP3 or AIFF",
    suffixes=waves.SUFFIXES,
    own_suffix=".wav",
    demos={"demo:speech": spoken_digits},
    medium=lambda settings: Clips(settings.audio),
    picture=lambda content: spectrograms.to_picture(waves.decode(content)),
    recognises=lambda start: bool(waves.SIGNATURE.match(start)),
)
