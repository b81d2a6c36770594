"""The settings that trade rounding, or time at the start, for speed."""

from typing import Annotated, Literal

from fedfill.settings.section import Address, Count, Role, Section


class SpeedSettings(Section):
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`float32` or `bfloat16`. `auto` [chooses](speed.md#precision) by the work and the device."""
    compile: Annotated[bool, Role.MAY_CHANGE] = False
    """Use `torch.compile` for clients' training and for diffusion. It takes minutes at first."""
    batch_clients: Count = 25
    """Most tiny simulated clients of one size that `small-cnn` trains in step."""


class DaskSettings(Section):
    address: Address | None = None
    """A Dask scheduler, whose workers then run the simulated clients and the diffusion model."""
