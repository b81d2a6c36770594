"""Backbones of the transformers library. An exported model needs no Hub to rebuild one."""

from collections.abc import Collection
from typing import Annotated, Any

import torch
from pydantic import AfterValidator

from fedfill.base.errors import InputError
from fedfill.base.model_files import loading

WORDS = ("model_type", "hidden_act", "activation_function")


def _harmless(config: dict[str, Any]) -> dict[str, Any]:
    """Any other text in a configuration could name code to fetch and run."""
    return {
        key: value
        for key, value in config.items()
        if not key.startswith("_") and isinstance(value, str if key in WORDS else int | float)
    }


Config = Annotated[dict[str, Any], AfterValidator(_harmless)]


def published_config(name: str, families: Collection[str]) -> dict[str, Any]:
    from transformers import AutoConfig

    with loading("model.name", name) as location:
        config = AutoConfig.from_pretrained(location, trust_remote_code=False)
    _require_family(name, config.model_type, families)
    return config.to_dict()


def published_colours(name: str) -> dict[str, Any]:
    from transformers import ImageProcessingMixin

    with loading("model.name", name) as location:
        stated, _ = ImageProcessingMixin.get_image_processor_dict(location)
        return {"mean": stated["image_mean"], "std": stated["image_std"]}


def encoder(name: str, config: dict[str, Any], families: Collection[str], pretrained: bool) -> Any:
    from transformers import AutoConfig, AutoModel

    _require_family(name, config.get("model_type"), families)
    options = {"dtype": torch.float32, "trust_remote_code": False}
    if not pretrained:
        return AutoModel.from_config(AutoConfig.for_model(**config), **options)
    with loading("model.name", name) as location:
        return AutoModel.from_pretrained(
            location, use_safetensors=True, use_kernels=False, **options
        )


def _require_family(name: str, family: object, families: Collection[str]) -> None:
    if family not in families:
        raise InputError(
            f"model.name: {name} is a {family} model. Of transformers' models, this data can have"
            f" those of the type {' or '.join(families)}."
        )
