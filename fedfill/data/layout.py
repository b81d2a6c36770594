"""What each level of a tree of folders is: its classes, sites, patients or splits."""

import re
from collections.abc import Collection, Sequence

from fedfill.base.errors import InputError
from fedfill.data.listing import Listing
from fedfill.data.masks import masked_name, says_pictures
from fedfill.data.names import SIDES, side_named, tidy_name, words_of

UPPER = "upper"  # sites or patients: see upper_folders.py
MANY_FOLDERS = 10

# What folders are more likely to be than classes, by the level that would fit and their words.
_NUMBERED = r"( \d+| [a-z]| \d+ .+)"
LOOKALIKES = {
    ("patients", "patient"): r"(p|pt|pat|patient|mrn|id|case|study|sub|subj|subject) \d.*",
    ("sites", "site"): rf"(site|hospital|cent(er|re)|clinic|client|institution|scanner){_NUMBERED}",
    ("batches", "any"): r"(batch|fold|part|set|run|session|visit|series|disc|images?) \d+",
    ("dates", "any"): r"(19|20)\d\d( ?[01]\d)( ?[0-3]\d)?",
    ("formats", "any"): r"(jpe?g|png|tiff?|dicom|dcm|wav|flac|mp 3|audio|clip|data|file)s?",
}
# These can be classes, but below other folders they seldom are.
INNER_LOOKALIKES = {
    ("magnifications", "any"): r"\d+ x|x \d+",
    ("views", "any"): r"(l|r|left|right|[lr]? ?(cc|mlo)|ap|pa|frontal|lateral|axial|coronal"
    r"|sagittal|t 1( ce| c)?|t 2|flair|dwi|adc|ct|mri?|pet|x ?ray)",
    ("years", "any"): r"(19|20)\d\d",
    ("versions", "any"): r"original|raw|augmented|aug|cropped|resized|processed|preprocessed",
}
NO_CLASS = re.compile(
    r"(.+ )?(masks|segmentations|annotations|ground ?truth|thumbnails|thumbs|unlabell?ed|unsorted)"
)
DIAGNOSES = {
    *("benign", "malignant", "normal", "abnormal", "healthy", "diseased", "sick", "cancer"),
    *("tumor", "tumour", "positive", "negative", "pos", "neg", "yes", "no", "pneumonia", "covid"),
}


def levels_of(listing: Listing, places: Collection[Sequence[str]], has_masks: bool) -> list[str]:
    """A word for each level of `places`, which are all as deep. Two readings are an error."""
    names = [set(map(tidy_name, level)) for level in zip(*places, strict=True)]
    levels = [_plain_level(listing, each, at > 0 or has_masks) for at, each in enumerate(names)]
    for at, each in enumerate(names):  # such as an archive's own folder
        if levels.count("") > 2 and not levels[at] and len(each) == 1 and at < len(names) - 1:
            levels[at] = "any"
    if levels.count("split") > 1:
        raise _undecided(listing, "has splits inside splits", "any/split/class")
    free = [at for at, level in enumerate(levels) if not level]
    if not free:
        raise _undecided(listing, "has folders of splits or of files, but none of classes", "class")
    if len(free) > 2:
        example = _filled(levels, ["site", "patient", *["any"] * (len(free) - 3), "class"])
        raise _undecided(listing, f"has {len(free)} levels of folders", example)
    *upper, inner = (names[at] for at in free)
    if not inner <= listing.declared and not (upper and listing.rules.upper_folders):
        _refuse_lookalikes(listing, levels, upper[0] if upper else None, inner)
    return _filled(levels, [UPPER, "class"][-len(free) :]).split("/")


def _plain_level(listing: Listing, names: set[str], may_wrap: bool) -> str:
    """Where the names alone tell. `train` is also a vehicle, so one among others tells nothing."""
    if names <= listing.declared:
        return ""
    sides = set(map(side_named, names))
    if None not in sides and (len(sides) > 1 or {name.casefold() for name in names} <= {*SIDES}):
        return "split"
    if len({SIDES.get(name.casefold()) for name in names} - {None}) > 1:
        raise _undecided(
            listing, "has folders of splits beside other folders", "split/class", ignoring=True
        )
    return "any" if may_wrap and all(map(says_pictures, names)) else ""


def _refuse_lookalikes(
    listing: Listing, levels: list[str], upper: set[str] | None, inner: set[str]
) -> None:
    """No message names a folder that might be named after a patient."""
    spoken = {" ".join(words_of(name)): name for name in sorted(inner)}
    if odd := next((n for n in spoken if NO_CLASS.fullmatch(n) or masked_name(n) in spoken), None):
        example = _filled(levels, ["site", "class"][not upper :])
        raise _undecided(listing, f"would have a class {spoken[odd]}", example, ignoring=True)
    fitting = (
        key
        for key, words in (LOOKALIKES | (INNER_LOOKALIKES if upper else {})).items()
        if most([re.fullmatch(words, name) for name in spoken])
    )
    plural, level = next(fitting, ("", "patient" if len(inner) >= MANY_FOLDERS else "any"))
    if upper is None:
        if plural or all(map(says_pictures, inner)):
            raise InputError(
                f"The folders in {listing.source} look like {plural or 'mere containers'}, and not"
                " like classes. Give a list with a label for each file, or if they are the"
                f" classes, set data.layout to {_filled(levels, ['class'])}."
            )
    elif plural or _classness(listing, upper) > max(0.5, _classness(listing, inner)):
        raise upside_down(listing.source, level, _filled(levels, ["class", level]))


def upside_down(source: str, level: str, layout: str) -> InputError:
    return InputError(
        f"{source} looks like CLASS/{level.upper()}/, with the classes in the upper folders. If so,"
        f" set data.layout to {layout}, where the second may be site, patient or any. If the"
        " inner folders are the classes, set data.upper_folders to sites or patients."
    )


def _classness(listing: Listing, names: set[str]) -> float:
    likely = (n in listing.declared or not DIAGNOSES.isdisjoint(words_of(n)) for n in names)
    return sum(likely) / len(names)


def _filled(levels: Sequence[str], words: Sequence[str]) -> str:
    rest = iter(words)
    return "/".join(level or next(rest) for level in levels)


def _undecided(listing: Listing, finding: str, example: str, ignoring: bool = False) -> InputError:
    either = "Leave out what is no data with data.ignore, or say" if ignoring else "Say"
    return InputError(
        f"{listing.source} {finding}. {either} what each level of folders is with data.layout,"
        f" as in {example}."
    )


def most(cases: Sequence[object]) -> bool:
    return 2 * sum(map(bool, cases)) > len(cases)
