"""A clip as 8-bit log-mel levels, so that it can be stored and sent like a picture."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedfill.data.pixel_view import Pixels
from fedfill.modalities.audio.waves import RATE, Wave
from fedfill.settings.audio import SHORT_SECONDS, WHISPER_WINDOW, AudioSettings

HOP = 160
DECIBELS = 80  # from level 1 to level 255, the clip's loudest. Level 0 is padding
SHOWN = AudioSettings(mels=64, window=512)


def frame_count(settings: AudioSettings) -> int:
    return 1 + round((settings.seconds or SHORT_SECONDS) * RATE) // HOP


def log_mel(wave: Wave, settings: AudioSettings) -> NDArray[np.float32]:
    """Decibels below the clip's loudest value, by centred frame and mel band."""
    from transformers.audio_utils import spectrogram, window_function

    decibels = spectrogram(
        (wave - wave.mean()) / np.ptp(wave),
        window_function(settings.window),
        settings.window,
        HOP,
        power=2,
        pad_mode="constant",
        mel_filters=_mel_filters(settings),
        log_mel="dB",
        db_range=DECIBELS,
    )
    return (decibels - decibels.max()).T


def trimmed(wave: Wave, settings: AudioSettings) -> NDArray[np.float32]:
    decibels = log_mel(wave, settings)
    if not settings.trim_decibels:
        return decibels
    (loud,) = (decibels.max(axis=1) > -settings.trim_decibels).nonzero()
    return decibels[loud[0] : loud[-1] + 1]


def to_levels(wave: Wave, settings: AudioSettings) -> Pixels:
    """(frames, mels, 1). Of a clip that is too long, the loudest stretch is kept."""
    decibels, frames = trimmed(wave, settings), frame_count(settings)
    if len(decibels) > frames:
        energy = np.convolve((10 ** (decibels / 20)).sum(axis=1), np.ones(frames), "valid")
        decibels = decibels[energy.argmax() :][:frames]
    levels = np.zeros((frames, settings.mels, 1), np.uint8)
    levels[: len(decibels), :, 0] = (255 + 254 * decibels / DECIBELS).round()
    return levels


def to_picture(wave: Wave, side: int = 256) -> Image.Image:
    """For people: time runs to the right, and pitch upwards."""
    from matplotlib import colormaps

    colours = colormaps["magma"](1 + log_mel(wave, SHOWN).T[::-1] / DECIBELS, bytes=True)
    return Image.fromarray(colours[..., :3]).resize((side, side), Image.Resampling.BILINEAR)


@cache
def _mel_filters(settings: AudioSettings) -> NDArray[np.float64]:
    from transformers.audio_utils import mel_filter_bank

    bins, whispers = settings.window // 2 + 1, {"norm": "slaney", "mel_scale": "slaney"}
    scale = whispers if settings.window == WHISPER_WINDOW else {}
    return mel_filter_bank(bins, settings.mels, 0, settings.top_frequency, RATE, **scale)
