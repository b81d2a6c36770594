"""The settings of the data, and of how it is split."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.settings.section import Fraction, Section, Text

KindName = Literal["image", "audio", "text"]
UpperFolders = Literal["patients", "sites"]


class DataSettings(Section):
    kind: KindName = "image"
    """What the data is. Settings that speak of images hold for clips and questions too."""
    train: Text | None = None
    """Folders, a CSV list or Parquet, here or on S3; `hub:NAME:SPLIT`; or a `demo:` set."""
    test: Text | None = None
    """Test data in the same forms. Without it, a simulation sets `test_fraction` aside."""
    upper_folders: UpperFolders | None = None
    """What the folders above the class folders are. It is needed where they may be patients."""
    test_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Share of `train` that serves as test data when `test` is not given."""
    validation_fraction: Fraction = 0.1
    """Share of its images that each client holds back from training."""
    classes: dict[str, Text | None] = {}  # noqa: RUF012  (pydantic copies it)
    """Class names in the order wanted, each with an optional description for the prompts."""
    commonest_classes: Annotated[int, Field(ge=2)] | None = None
    """In a simulation, keep only this many classes: those with the most training images."""
    skip_unreadable: bool = False
    """Leave out and count images that cannot be read, instead of refusing to start."""
