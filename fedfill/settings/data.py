"""The settings of the data, and of how it is split."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fedfill.settings.section import Fraction, Role, Section, Text

KindName = Literal["image", "audio", "text"]
UpperFolders = Literal["patients", "sites"]
Uncertain = Literal["present", "absent", "skip"]
ColumnRole = Literal["file", "label", "site", "patient", "split", "question", "answer", "ignore"]
LEVELS = ("class", "site", "patient", "split", "any")


def _check_layout(layout: str) -> str:
    levels = layout.strip("/ ").lower().split("/")
    named = [level for level in levels if level != "any"]
    if "class" not in levels or len(set(named)) < len(named) or not {*levels} <= {*LEVELS}:
        raise ValueError(
            f"must name the folders from the top down, as in site/class, by {', '.join(LEVELS)}."
            " It needs class, and only any may stand twice"
        )
    return "/".join(levels)


Layout = Annotated[str, AfterValidator(_check_layout)]


class Reading(Section):
    """How to read one's own folders and tables. A site has this section too."""

    layout: Annotated[Layout | None, Role.MAY_CHANGE | Role.LOCAL] = None
    """What the folders are, from the top down, as in `class/patient`."""
    ignore: Annotated[tuple[Text, ...], Role.MAY_CHANGE | Role.LOCAL] = ()
    """Files to leave out, by patterns as in `.gitignore`. One with `!` keeps seeming masks."""
    columns: Annotated[dict[str, ColumnRole], Role.MAY_CHANGE | Role.LOCAL] = {}
    """What a table's columns are, as in `{finding: label, ward: site, batch: ignore}`."""
    multi_label: bool = False
    """Whether an image may have several labels, or none."""
    uncertain: Annotated[Uncertain | None, Role.MAY_CHANGE | Role.LOCAL] = None
    """Read -1 in a label's column as `present` or `absent`, or `skip` its row."""

    @model_validator(mode="after")
    def _is_uncertain_of_something(self) -> Self:
        if self.uncertain and not self.multi_label:
            raise ValueError("uncertain needs data.multi_label")
        return self


class DataSettings(Reading):
    kind: KindName = "image"
    """Or `audio`, or `text`. Settings that speak of images hold for those too."""
    train: Annotated[Text | None, Role.MAY_CHANGE | Role.LOCAL | Role.SOURCE] = None
    """The training data: folders, a list, Parquet, a `.npz` file or `hub:NAME:SPLIT`."""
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

    @model_validator(mode="after")
    def _has_one_layout(self) -> Self:
        if self.layout and self.upper_folders:
            raise ValueError("layout says what upper_folders would. Remove one of them")
        return self
