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
    rb"(RIFF|RIFX|RF64)....WAVE|riff\.\x91|FORM....AIF[FC]|fLaC|OggS|caff\0|\.snd\0|NIST_1A"
    rb"|ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
    re.DOTALL,
)
CLAIM = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)", re.M)
MP3_SHARE = 0.95  # of its length, which libsndfile only estimates where no header states it
UNKNOWN_LENGTH = 0x7FFF_0000  # a program that writes WAV into a pipe claims this size or more

Wave = NDArray[np.float32]


def decode(content: Content) -> Wave:
    stream = io.BytesIO(bytes_of(content))
    try:
        with soundfile.SoundFile(stream) as file:
            _check_header(file)
            samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
            is_mp3 = file.format == "MP3"
            if len(samples) < file.frames * (MP3_SHARE if is_mp3 else 1):
                raise UnreadableError("cut short")
            if is_mp3 and stream.tell() + 1024 < MP3_SHARE * len(stream.getvalue()):
                raise UnreadableError("an MP3 that does not state its length; save it as WAV")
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
    # libsndfile reads what is left of a file, and only notes that the end is missing.
    sizes = CLAIM.findall(file.extra_info)
    is_short = any(int(real) < int(claimed) < UNKNOWN_LENGTH for claimed, real in sizes)
    if is_short or "end-of-stream" in file.extra_info.lower():
        raise UnreadableError("cut short")
    if file.samplerate not in RATES:
        raise UnreadableError(f"its sample rate is not from {RATES[0]:,} to {RATES[-1]:,}")
    if file.frames > MAX_SECONDS * file.samplerate or file.frames * file.channels > MAX_VALUES:
        raise UnreadableError(f"more than the limit of {MAX_SECONDS} s or {MAX_VALUES:,} samples")
