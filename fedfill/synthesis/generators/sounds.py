"""Sounds from a diffusers text-to-audio pipeline: AudioLDM, AudioLDM 2 or Stable Audio."""

from collections.abc import Sequence

from fedfill.settings.data import KindName
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.generators.drawing import Drawing, Order


class SoundDiffusion(Diffusion):
    kind = "audio"
    makes = "sound"
    size_parameters = ("audio_length_in_s", "audio_end_in_s")

    def _draw_batch(self, orders: Sequence[Order]) -> list[Drawing]:
        output = self._call(orders, self.origin.seconds)
        rate = getattr(self.pipeline, "vocoder", self.pipeline.vae).config.sampling_rate
        # Stable Audio's clips have channels, and the others' do not.
        clips = (clip.reshape(-1, clip.shape[-1]).T for clip in output.audios)
        return [Drawing.of_sound(clip, rate) for clip in clips]


PIPELINES: dict[KindName, type[Diffusion]] = {"image": Diffusion, "audio": SoundDiffusion}
