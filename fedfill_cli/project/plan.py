"""What a project should be, by a look at its data and at this machine. No file is decoded."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fedfill.apps.inference.rules import hint_for
from fedfill.base.errors import InputError
from fedfill.settings.data import DataSettings

if TYPE_CHECKING:
    from fedfill.data.listing import Listing

IMAGES, SPEECH = "images", "speech"
MOST_PER_ROUND = 20
FEW_GROUPS = 5  # a site with fewer patients or files may lose them all to the test split
ON_SEVERAL_LABELS = (
    "A file may have several labels, or none, so data.multi_label is set. Nothing is generated for"
    " such data."
)


@dataclass(frozen=True)
class Endpoint:
    url: str
    model: str


@dataclass(frozen=True)
class Plan:
    task: str = IMAGES
    sites: int = 0  # none, where the data names fewer than two
    per_round: int = 1
    data: DataSettings = field(default_factory=DataSettings)
    generates: bool = False
    endpoint: Endpoint | None = None
    remarks: tuple[str, ...] = ()  # why it is so
    listings: Sequence["Listing"] = ()


def plan_for(data: DataSettings, endpoint: Endpoint | None) -> Plan:
    from fedfill.base.hardware import choose_device

    task, listings = _listed(data)
    data = listings[0].rules
    entries = [entry for entry in listings[0].entries if entry.side != "test"]
    if endpoint and data.multi_label:
        raise InputError("--endpoint writes prompts, and nothing is drawn for several labels.")
    if endpoint and task == SPEECH:
        raise InputError("--endpoint writes prompts for images. Clips are spoken from class names.")
    groups: defaultdict[str, set[str]] = defaultdict(set)
    for entry in entries:
        groups[entry.domain].add(entry.group or entry.name)
    sites = len(groups) if len(groups) > 1 else 0
    sure = sum(bool(data.test) or len(each) >= FEW_GROUPS for each in groups.values())
    is_guess = not data.upper_folders and listings[0].has_upper_folders
    device = choose_device("auto").type
    generates = find_spec("piper") is not None if task == SPEECH else device != "cpu"
    on_generating = _on_voices(generates) if task == SPEECH else _on_drawing(device, endpoint)
    if data.multi_label:
        generates, on_generating = False, ON_SEVERAL_LABELS
    remarks = (
        *(line for listing in listings for line in listing.account()),
        f"Found {len(entries):,} {'clips' if task == SPEECH else 'images'} of"
        f" {len({name for entry in entries for name in entry.classes}):,} classes.",
        *_on_clients(sites, is_guess),
        on_generating,
    )
    per_round = max(1, min(sure, MOST_PER_ROUND))
    return Plan(task, sites, per_round, data, generates, endpoint, remarks, listings)


def _listed(data: DataSettings) -> tuple[str, list["Listing"]]:
    """The task and the training and test data, by the same rules as in a run."""
    from fedfill.data.label_sets import SeveralLabelsError
    from fedfill.data.modality import WrongKindError
    from fedfill.modalities.registry import AUDIO, IMAGE
    from fedfill.modalities.sources import settled_listings

    complaints = []
    for task, kind in ((IMAGES, IMAGE), (SPEECH, AUDIO)):
        try:
            return task, [each for each in settled_listings(data, kind, data.train) if each]
        except SeveralLabelsError as error:
            if "multi_label" in data.model_fields_set:
                raise InputError(str(error)) from None
            return _listed(data.model_copy(update={"multi_label": True}))
        except WrongKindError as error:
            complaints.append(str(error))
        except InputError as error:  # there is no params.yaml yet to give the answer in
            advice = str(error).replace("data.upper_folders", "--upper-folders")
            raise InputError(advice, error.detail or hint_for(advice)) from None
    raise InputError(advice := " ".join(dict.fromkeys(complaints)), hint_for(advice))


def _on_clients(sites: int, is_guess: bool) -> Iterator[str]:
    if not sites:
        yield (
            "The data names no sites, or only one, so one client holds it all. To simulate more,"
            " raise clients.count and clients.per_round."
        )
        return
    yield f"Its {sites:,} sites are the clients."
    if is_guess:
        yield "If those folders are patients, start anew with --upper-folders patients."


def _on_drawing(device: str, endpoint: Endpoint | None) -> str:
    if device != "cpu":
        writer = endpoint.url if endpoint else "a local language model"
        return (
            f"PyTorch finds {device}, so Stable Diffusion draws for any class that is short of"
            f" images, with prompts from {writer}."
        )
    return (
        "There is no GPU here, so no generator is set, and training uses real images alone. The"
        " report says which classes would gain from one, and how to add it."
        + (" Until then the endpoint is not called." if endpoint else "")
    )


def _on_voices(installed: bool) -> str:
    if installed:
        return "Piper speaks any class that is short of clips, which needs no GPU."
    return (
        "Piper is not installed, so no generator is set, and training uses real clips alone."
        " params.yaml says how to add it."
    )
