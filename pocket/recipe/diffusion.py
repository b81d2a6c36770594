"""Stage: the UNet, saved with its companions as a StableDiffusionPipeline."""

import random

import torch
from diffusers import AutoencoderTiny, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from torch.nn import functional
from transformers import CLIPTextModel, CLIPTokenizer

from recipe.corpus import Corpus
from recipe.fit import fit, seed_everything
from recipe.project import BUILD
from recipe.text_encoder import WIDTH, encode
from recipe.wording import forget, free_caption

UNPROMPTED_SHARE = 0.1  # for classifier-free guidance


def main() -> None:
    seed_everything()
    corpus = Corpus.load()
    autoencoder = AutoencoderTiny.from_pretrained(BUILD / "autoencoder")
    text_encoder = CLIPTextModel.from_pretrained(BUILD / "text_encoder")
    tokenizer = CLIPTokenizer.from_pretrained(BUILD / "text_encoder")
    unet = UNet2DConditionModel(
        sample_size=8,
        in_channels=8,
        out_channels=8,
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=WIDTH,
        attention_head_dim=2,
        norm_num_groups=8,
    )
    scheduler = DDIMScheduler(
        beta_schedule="squaredcos_cap_v2",
        prediction_type="v_prediction",
        timestep_spacing="trailing",
        clip_sample=False,
        steps_offset=1,
    )
    with torch.no_grad():
        chunks = torch.arange(len(corpus.pixels)).split(100)
        latents = torch.cat([autoencoder.encode(corpus.images(rows)).latents for rows in chunks])

    def batch_loss(size: int) -> torch.Tensor:
        rows = corpus.pick(size)
        captions = [
            "" if random.random() < UNPROMPTED_SHARE else free_caption(forget(look, 0.1))
            for look in corpus.looks(rows)
        ]
        with torch.no_grad():
            text = text_encoder(encode(tokenizer, captions)).last_hidden_state
        clean, noise = latents[rows], torch.randn(size, *latents.shape[1:])
        # Lean towards heavy noise, where the digit's shape is decided.
        times = (1000 * torch.rand(size) ** 0.6).long()
        predicted = unet(scheduler.add_noise(clean, noise, times), times, text).sample
        return functional.mse_loss(predicted, scheduler.get_velocity(clean, noise, times))

    fit("unet", unet, batch_loss)
    autoencoder.register_to_config(_name_or_path="autoencoder")  # or the build's path would ship
    StableDiffusionPipeline(
        vae=autoencoder.half(),
        text_encoder=text_encoder.half(),
        tokenizer=tokenizer,
        unet=unet.half(),
        scheduler=scheduler,
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(BUILD / "diffusion")


if __name__ == "__main__":
    main()
