"""The settings of the data, and of how it is split."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.settings.section import Fraction, Role, Section, Text

KindName = Literal["image", "audio", "text"]
UpperFolders = Literal["patients", "sites"]


class DataSettings(Section):
    kind: KindName = "image"
    """Or `audio`, or `text`. Settings that speak of images hold for those too."""
    train: Annotated[Text | None, Role.MAY_CHANGE | Role.LOCAL | Role.SOURCE] = None
    """The training data: folders, a CSV list, Parquet or `hub:NAME:SPLIT`."""
    test: Annotated[Text | None, Role.MAY_CHANGE | Role.LOCAL | Role.SOURCE] = None
    """The test data, in the same forms."""
    upper_folders: Annotated[UpperFolders | None, Role.MAY_CHANGE | Role.LOCAL] = None
    """Whether the folders above the classes are `patients` or `sites`."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Share of `train` that a simulation tests on, without `test`."""
    validation_fraction: Fraction = 0.1
    """Share of its images that each client holds back from training."""
    classes: Annotated[dict[str, Text | None], Role.LOCAL] = {}
    """Class names in the order wanted, each with an optional description for the prompts."""
    commonest_classes: Annotated[int, Field(ge=2)] | None = None
    """In a simulation, keep only this many classes: those with the most training images."""
    skip_unreadable: bool = False
    """Leave out unreadable images, instead of refusing to start."""
