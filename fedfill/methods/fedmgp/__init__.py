"""FedMGP ("Personalized Federated Learning with Multi-Group Text-Visual Prompts").

`method` holds the round, `client` and `steps` its two sides, `rules` the mathematics, and `export`
the final models' scores. docs/fedmgp.md says where this departs from the paper and its code.
"""

from fedfill.methods.fedmgp.settings import FedMgpSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always

TRAINING = (
    "epochs", "batch_size", "learning_rate", "decay_rounds", "final_share", "momentum",
    "weight_decay", "weight_decay_factor", "clip_norm", "clip_decay", "label_smoothing", "proximal",
    "augmentation",
)  # fmt: skip
SERVER = ("weighting", "max_count", "rule", "tolerate", "clip")


def _check(settings: Settings) -> None:
    if settings.data.kind != "image":
        raise ValueError("fedmgp uses CLIP or SigLIP, which read only images")


METHOD = Declaration(
    name="fedmgp",
    code="fedfill.methods.fedmgp.method:FedMgp",
    sections={"fedmgp": FedMgpSettings},
    often_set=("model",),
    reads=always("fedmgp", "model.pixel_range")
    | always(*(f"training.{n}" for n in TRAINING), *(f"server.{n}" for n in SERVER)),
    check=_check,
    compared_with=("promptfl", "clip-local"),
)
