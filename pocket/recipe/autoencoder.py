"""Stage: the autoencoder between 32 px pictures and 8 x 8 x 8 latents."""

import torch
from diffusers import AutoencoderTiny
from torch.nn import functional

from recipe.corpus import Corpus
from recipe.fit import fit, seed_everything
from recipe.project import BUILD


def main() -> None:
    seed_everything()
    corpus = Corpus.load()
    model = AutoencoderTiny(
        encoder_block_out_channels=(16, 16, 16),
        decoder_block_out_channels=(16, 16, 16),
        num_encoder_blocks=(1, 1, 1),
        num_decoder_blocks=(2, 1, 1),
        latent_channels=8,
    ).to(memory_format=torch.channels_last)

    def batch_loss(size: int) -> torch.Tensor:
        images = corpus.images(corpus.pick(size)).contiguous(memory_format=torch.channels_last)
        latents = model.encode(images).latents
        # Noise makes the decoder forgive the UNet's errors; the penalty keeps latents at the
        # scale that the noise schedule assumes.
        redrawn = model.decode(latents + 0.1 * torch.randn_like(latents)).sample
        mean, spread = latents.mean((0, 2, 3)), latents.std((0, 2, 3))
        off_scale = mean.square().mean() + (spread - 1).square().mean()
        error = functional.mse_loss(redrawn, images) + 0.1 * functional.l1_loss(redrawn, images)
        return error + 0.01 * off_scale

    fit("autoencoder", model, batch_loss)
    model.to(memory_format=torch.contiguous_format).save_pretrained(BUILD / "autoencoder")


if __name__ == "__main__":
    main()
