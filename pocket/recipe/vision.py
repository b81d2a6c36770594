"""The image tower and preprocessing that the captioner and CLIP have in common."""

from typing import Any

from recipe.styles import SIZE

TOWER: dict[str, Any] = {
    "image_size": SIZE,
    "patch_size": 8,
    "hidden_size": 96,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "initializer_range": 0.02,
}
SCALING: dict[str, Any] = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
