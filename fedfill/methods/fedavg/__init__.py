"""Federated averaging (McMahan et al., 2017), its base algorithms, and the recipe `tuned`."""

from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always
from fedfill.settings.whole import value_of


def descends(settings: Settings) -> bool:
    return settings.model.trains != "nothing"


def _check(settings: Settings) -> None:
    training, server = settings.training, settings.server
    if settings.data.kind == "text":
        raise ValueError(f"data.kind: text does not go with {settings.method}")
    if not descends(settings) and not value_of(settings, "frozen.enabled"):
        raise ValueError("model.trains: nothing needs frozen.enabled")
    if settings.tuning.uses_group_norm and settings.model.trains != "all":
        raise ValueError("tuning.group_norm would change a frozen backbone. Set it to false")
    if (training.control or training.dynamic) and (server.rule != "mean" or server.clip):
        raise ValueError(
            "training.control and training.dynamic add clients' terms unchecked. Set them to 0"
            " to use server.rule or server.clip"
        )


METHOD = Declaration(
    name="fedavg",
    code="fedfill.methods.fedavg.method:FedAvg",
    reads=always("privacy", "speed", "tuning.enabled", "model.start_from")
    | always("model.name", "model.code", "model.pretrained", "model.image_size", "model.trains")
    | dict.fromkeys(("training", "server"), descends)
    | {
        "frozen.enabled": lambda settings: settings.model.trains != "all",
        "model.pixel_range": lambda settings: settings.data.kind == "image",
        "model.blocks": lambda settings: settings.model.trains == "blocks",
        "model.lora_rank": lambda settings: settings.model.trains == "lora",
        "tuning": lambda settings: settings.tuning.enabled and descends(settings),
        "audio": lambda settings: settings.data.kind == "audio",
    },
    check=_check,
    multi_label=True,
)
