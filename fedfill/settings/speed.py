"""The settings that trade rounding, or time at the start, for speed."""

from typing import Literal

from fedfill.settings.section import Address, Count, Section


class SpeedSettings(Section):
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of a client's training. `auto` is mixed precision on CUDA, and otherwise float32."""
    compile: bool = False
    """Use `torch.compile` for clients' training and for diffusion. It takes minutes at first."""
    batch_clients: Count = 25
    """Most tiny simulated clients of one size that `small-cnn` trains as one model."""


class DaskSettings(Section):
    address: Address | None = None
    """A Dask scheduler, whose workers then run the simulated clients and the diffusion model."""
