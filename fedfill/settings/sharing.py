"""The settings of a run's history, and of what may leave this machine."""

from typing import Annotated

from fedfill.settings.section import Address, Count, Role, Section, Url

WITHHELD = "(withheld)"  # stands in a shared file for text that stayed behind


class HistorySettings(Section):
    enabled: bool = True
    """Keep each round's pool and checkpoint as a DVC version."""
    keep_checkpoints: Count | None = None
    """Keep only this many of the latest checkpoints."""
    remote: Annotated[Address | None, Role.OWN] = None
    """A DVC remote, to which the history is pushed whenever a run ends."""
    endpoint_url: Annotated[Url | None, Role.OWN] = None
    """That remote's S3 server, if it is not Amazon's."""
    git: Annotated[Address | None, Role.OWN] = None
    """An empty Git repository for the history's commits."""


class SharingSettings(Section):
    captions: bool = False
    """Let captions, and text written from them, go into reports and pushes."""
    names: bool = False
    """Let paths, and the names of folders above the classes, go there too."""
