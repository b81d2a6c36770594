"""Federated averaging (McMahan et al., 2017), its base algorithms, and the recipe `tuned`."""

from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always


def _check(settings: Settings) -> None:
    training, server = settings.training, settings.server
    if settings.data.kind == "text":
        raise ValueError(f"data.kind: text does not go with {settings.method}")
    if (training.control or training.dynamic) and (server.rule != "mean" or server.clip):
        raise ValueError(
            "training.control and training.dynamic add clients' terms unchecked. Set them to 0"
            " to use server.rule or server.clip"
        )


METHOD = Declaration(
    name="fedavg",
    code="fedfill.methods.fedavg.method:FedAvg",
    reads=always("model", "training", "server", "privacy", "speed", "tuning.enabled")
    | {
        "tuning": lambda settings: settings.tuning.enabled,
        "audio": lambda settings: settings.data.kind == "audio",
    },
    check=_check,
)
