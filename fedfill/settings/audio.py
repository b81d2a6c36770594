"""The settings of audio: how clips become features, and how words are spoken."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.settings.section import Positive, Section, Text

SHORT_SECONDS = 2
MOST_SECONDS = 30
WHISPER_WINDOW = 400

Variation = Annotated[float, Field(ge=1, le=2)]


class AudioSettings(Section):
    seconds: Annotated[float, Field(ge=0.1, le=MOST_SECONDS)] | None = None
    """The loudest stretch of a clip that is heard. Without it, a clip over 2 s stops the run."""
    mels: Annotated[int, Field(ge=8, le=128)] = 128
    """Mel bands."""
    window: Literal[256, 400, 512, 1024, 2048] = 1024
    """Samples in a frame, at 16 kHz. One starts every 160. 400 is Whisper's, with its mel scale."""
    top_frequency: Annotated[int, Field(ge=1000, le=8000)] = 8000
    """Highest frequency, in Hz. Keep it within half the lowest sample rate of your clips."""
    trim_decibels: Positive | None = None
    """Cut off a clip's start and end while they are this much quieter than its peak."""


class SpeechSettings(Section):
    voices: Annotated[tuple[Text, ...], Field(min_length=1)] = (
        "en_US-ljspeech-medium",
        "en_US-john-medium",
        "en_GB-cori-high",
    )
    """Piper voices: names in the Hub's `rhasspy/piper-voices`, or paths of `.onnx` files."""
    speed: Variation = 1.3
    """A clip is spoken up to this many times faster or slower."""
    pitch: Variation = 1.2
    """Its voice is up to this many times higher or lower."""
