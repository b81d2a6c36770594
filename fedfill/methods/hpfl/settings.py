"""The settings of HPFL's plug-ins."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.settings.section import Count, NonNegative, Positive, Role, Section, Share

SelectorName = Literal["mmd", "mean", "cka", "svcca"]
# Those that shape a plug-in. The others only choose among plug-ins.
TRAINING = {"epochs", "batch_size", "learning_rate", "weight_decay", "noise", "marker_rows"}


class HpflSettings(Section):
    enabled: Annotated[bool, Role.PROMISE | Role.IDENTITY] = False
    """After the last round, have each client train a plug-in."""
    epochs: Count = 10
    """Epochs for a client's head (E_p)."""
    batch_size: Count = 128
    """Samples per SGD step."""
    learning_rate: Positive = 0.1
    """SGD learning rate, without momentum."""
    weight_decay: NonNegative = 1e-4
    """SGD weight decay."""
    noise: NonNegative = 1.0
    """Weight of the noise in markers, and in queries that go to the server (κ)."""
    marker_rows: Annotated[int, Field(ge=2, le=1000, strict=True)] = 200
    """Most samples in a marker or in such a query."""
    selector: SelectorName = "mmd"
    """How a batch is compared with a marker."""
    bandwidth: Literal["shared", "pair"] = "shared"
    """MMD's kernel is `shared` by all markers, or as in the paper one for each `pair`."""
    selection: Literal["client", "server"] = "client"
    """Where a client's plug-in is chosen. `server` uploads the batch's noised features."""
    fallback: NonNegative | None = 0.05
    """How far a batch may lie from a marker before the global head is used. Without it, never."""
    prune: Share = 0.0
    """Leave out plug-ins whose MMD to an earlier one, scaled from 0 to 1, is below this."""
