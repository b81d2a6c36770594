"""The settings of the solved head."""

from typing import Annotated, Literal

from fedfill.settings.section import Role, Section


class FrozenSettings(Section):
    enabled: Annotated[bool | Literal["auto"], Role.PROMISE | Role.IDENTITY] = "auto"
    """Solve the head in round 1. `auto` does on a frozen backbone, with no robust rule."""
    leave_out: Annotated[bool | Literal["auto"], Role.PROMISE] = "auto"
    """Show what each client adds, which exposes its sums. `auto` does in a plain simulation."""
