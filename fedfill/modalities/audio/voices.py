"""Spoken words from Piper's voices. Piper is under the GPL, so it is an optional extra."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from huggingface_hub import hf_hub_download
from pydantic import BaseModel

from fedfill.base.errors import InputError
from fedfill.base.model_files import digest_files, loading
from fedfill.modalities.audio.waves import Wave

if TYPE_CHECKING:
    from piper import PiperVoice

VOICES = "rhasspy/piper-voices"
ENDINGS = (".", "?", "!", ",", "")  # each has its own intonation
RATE_STEP = 50  # a round sample rate is quick to convert


class Manner(BaseModel):
    """How a clip's words were spoken."""

    voice: str
    revision: str = ""
    speaker: int = 0
    speed: float
    pitch: float
    ending: str


class Voices:
    def __init__(self, names: Iterable[str]) -> None:
        try:
            import piper  # noqa: F401
        except ImportError:
            raise InputError(
                "Speech needs Piper, which is under the GPL. To install it, run this in fedfill's"
                " repository: pip install '.[speech]'"
            ) from None
        self._voices, self.revisions = {}, {}
        for name in names:
            with loading("speech.voices", name) as location:
                self._voices[name] = _load(file := _model_file(location))
            self.revisions[name] = digest_files([file])

    def speakers(self, name: str) -> int:
        return self._voices[name].config.num_speakers

    def say(self, text: str, manner: Manner) -> tuple[Wave, int]:
        """One column of samples, and the rate to play them at."""
        from piper import SynthesisConfig

        voice = self._voices[manner.voice]
        # Piper's own noise takes no seed, so it is off. Playing a clip faster raises its pitch.
        style = SynthesisConfig(manner.speaker, manner.pitch / manner.speed, 0, 0)
        parts = [part.audio_float_array for part in voice.synthesize(text + manner.ending, style)]
        rate = RATE_STEP * round(voice.config.sample_rate * manner.pitch / RATE_STEP)
        return np.concatenate([[], *parts])[:, None].astype(np.float32), rate


def file_on_hub(voice: str) -> str:
    locale, speaker, quality = voice.split("-")
    return f"{locale.partition('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"


def _model_file(voice: str) -> Path:
    if voice.endswith(".onnx"):
        return Path(voice)
    file = file_on_hub(voice)
    hf_hub_download(VOICES, f"{file}.json")
    return Path(hf_hub_download(VOICES, file))


def _load(file: Path) -> "PiperVoice":
    import onnxruntime
    from piper import PiperConfig, PiperVoice

    from fedfill.base.hardware import ALL_THREADS  # it loads torch

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = ALL_THREADS
    config = PiperConfig.from_dict(json.loads(Path(f"{file}.json").read_bytes()))
    return PiperVoice(onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"]), config)
