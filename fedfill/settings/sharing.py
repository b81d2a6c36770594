"""The settings of a run's history, and of what may leave this machine."""

from fedfill.settings.section import Address, Count, Section, Url

WITHHELD = "(withheld)"  # stands in a shared file for text that stayed behind


class HistorySettings(Section):
    enabled: bool = True
    """Keep each round's pool and checkpoint as a DVC version."""
    keep_checkpoints: Count | None = None
    """Keep the checkpoints of only this many of the latest rounds. Without it, all."""
    remote: Address | None = None
    """A DVC remote, to which the history is pushed whenever a run ends."""
    endpoint_url: Url | None = None
    """That remote's S3 server, if it is not Amazon's."""
    git: Address | None = None
    """An empty Git repository, to which the history's commits and tags are pushed with it."""


class SharingSettings(Section):
    captions: bool = False
    """Let clients' captions, and text written from them, go into the report and into pushes."""
    names: bool = False
    """Let this machine's paths, and the names of folders above the classes, go there too."""
