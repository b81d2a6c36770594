"""What diffusion models do in float16 on a GPU, provoked in tiny real ones on the CPU."""

import pytest
import torch
from diffusers import (
    AutoencoderKL,
    AutoencoderKLQwenImage,
    DiffusionPipeline,
    EulerDiscreteScheduler,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from transformers import CLIPTextModelWithProjection

from fedfill.base.model_files import locate
from fedfill.settings.generation import GeneratorSettings
from fedfill.synthesis.generators import diffusion
from fedfill.synthesis.generators.drawing import NOT_A_NUMBER, Order

ORDERS = [Order(label="one", prompt="a one", seed=seed, serial=seed) for seed in range(4)]


@pytest.fixture
def sdxl():
    torch.manual_seed(0)
    pocket = DiffusionPipeline.from_pretrained(locate("pocket:diffusion"))
    text = pocket.text_encoder.config
    unet = UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8,),
        down_block_types=("CrossAttnDownBlock2D",),
        up_block_types=("CrossAttnUpBlock2D",),
        norm_num_groups=2,
        attention_head_dim=2,
        cross_attention_dim=2 * text.hidden_size,
        addition_embed_type="text_time",
        addition_time_embed_dim=2,
        projection_class_embeddings_input_dim=6 * 2 + text.projection_dim,
    )
    return StableDiffusionXLPipeline(
        vae=AutoencoderKL(block_out_channels=(8,), norm_num_groups=2),
        text_encoder=pocket.text_encoder,
        text_encoder_2=CLIPTextModelWithProjection(text),
        tokenizer=pocket.tokenizer,
        tokenizer_2=pocket.tokenizer,
        unet=unet,
        scheduler=EulerDiscreteScheduler(steps_offset=1),
    )


@pytest.fixture
def as_on_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(diffusion, "precisions_on", lambda _: [torch.float16, torch.bfloat16])

    def load(pipeline):
        pipeline.save_pretrained(tmp_path)
        settings = GeneratorSettings(model=str(tmp_path), steps=2, size=8)
        return diffusion.Diffusion(settings, torch.device("cpu"))

    return load


def test_sdxl_goes_on_after_its_vae_ran_out_of_memory(sdxl, as_on_a_gpu):
    def limit(_, inputs):
        if len(inputs[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    generator = as_on_a_gpu(sdxl)
    generator.pipeline.vae.decoder.register_forward_pre_hook(limit)
    assert [each.fault for each in generator.draw(ORDERS)] == [None] * 4
    assert generator.pipeline.dtype == generator.pipeline.vae.dtype == torch.float16


@pytest.mark.parametrize(("weight", "fault"), [(1e5, None), (torch.nan, NOT_A_NUMBER)])
def test_a_model_that_overflows_in_float16_is_widened(sdxl, as_on_a_gpu, caplog, weight, fault):
    sdxl.unet.conv_in.bias.data[0] = weight
    assert [each.fault for each in as_on_a_gpu(sdxl).draw(ORDERS)] == [fault] * 4
    assert "gives NaN in torch.float16, so it now draws in torch.bfloat16" in caplog.text
    assert ("Lower generator.guidance" in caplog.text) == bool(fault)


def test_a_three_dimensional_vae_keeps_its_layout(sdxl):
    vae = AutoencoderKLQwenImage(base_dim=4, z_dim=4, dim_mult=[1, 1], temperal_downsample=[False])
    diffusion.arrange_for_cuda({"unet": sdxl.unet, "vae": vae})
    assert sdxl.unet.conv_in.weight.is_contiguous(memory_format=torch.channels_last)
    assert vae.use_slicing
