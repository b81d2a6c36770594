"""One way from a sound file to mono samples at 16 kHz, for real and synthetic clips alike."""

import io
import re

import numpy as np
import soundfile
from numpy.typing import NDArray

from fedfill.data.entry import Content, UnreadableError, bytes_of

RATE = 16_000
MAX_SECONDS = 600
MAX_VALUES = 64_000_000  # of all channels together
RATES = range(1000, 384_001)
SILENCE = 1e-4  # from the lowest sample to the highest: three steps at 16 bits
SUFFIXES = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".caf"}
SIGNATURE = re.compile(
    rb"(RIFF|RIFX|RF64)....WAVE|FORM....AIF[FC]|fLaC|OggS|ID3[\x02-\x04]|caff\0|NIST_1A|riff\.\x91",
    re.DOTALL,
)
UNKNOWN_LENGTH = 0x7FFF_0000  # a program that writes WAV into a pipe claims this size or more

Wave = NDArray[np.float32]


def decode(content: Content) -> Wave:
    try:
        with soundfile.SoundFile(io.BytesIO(bytes_of(content))) as file:
            _check_header(file)
            samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
            if len(samples) < file.frames:
                raise UnreadableError("cut short")
    except soundfile.LibsndfileError:
        raise UnreadableError("empty, damaged, or not a sound") from None
    return from_samples(samples, rate)


def from_samples(samples: Wave, rate: int) -> Wave:
    """`samples` has a column for each channel."""
    from scipy.signal import resample_poly  # slow to load, and images never need it

    mono = samples.mean(axis=1)
    if not np.isfinite(mono).all():
        raise UnreadableError("not a number")
    if not len(mono) or np.ptp(mono) < SILENCE:
        raise UnreadableError("silent")
    return resample_poly(mono, RATE, rate).astype(np.float32)


def to_wav(wave: Wave) -> bytes:
    stream = io.BytesIO()
    soundfile.write(stream, wave / max(1, np.abs(wave).max()), RATE, "PCM_16", format="WAV")
    return stream.getvalue()


def _check_header(file: soundfile.SoundFile) -> None:
    # libsndfile reads what is left of a WAV or Ogg file, and only notes that the end is missing.
    claimed = re.search(r"^data\s*: (\d+) \(should be", file.extra_info, re.MULTILINE)
    if (claimed and int(claimed[1]) < UNKNOWN_LENGTH) or "end-of-stream" in file.extra_info.lower():
        raise UnreadableError("cut short")
    if file.samplerate not in RATES:
        raise UnreadableError(f"its sample rate is not from {RATES[0]:,} to {RATES[-1]:,}")
    if file.frames > MAX_SECONDS * file.samplerate or file.frames * file.channels > MAX_VALUES:
        raise UnreadableError(f"more than the limit of {MAX_SECONDS} s or {MAX_VALUES:,} samples")
