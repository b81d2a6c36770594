"""What a caption gives away: whether pictures drawn from it single out the image that it is of."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from fedfill.apps.comparison.figures import Difference
from fedfill.base.cancellation import Cancellation
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.base.progress import track
from fedfill.base.seeds import derive_seed
from fedfill.data.classes import ClassMap
from fedfill.data.decoding import decode_entries
from fedfill.data.entry import Entry
from fedfill.data.sources import list_entries
from fedfill.modalities.image.decoding import decode
from fedfill.modalities.image.medium import Images
from fedfill.modalities.registry import IMAGE
from fedfill.report.thumbnails import thumbnail
from fedfill.settings import Settings
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.generators.drawing import Order
from fedfill.synthesis.scorer import Vectors

DRAWINGS = 2  # of each caption
OTHERS = 30  # images of its class, that a captioned one is compared with


@dataclass(frozen=True)
class Closeness:
    """Of some drawings to an image, by the scorer's cosine."""

    own: float
    others: float  # the mean
    beaten: float  # the share of the others that lie farther off; a half by chance

    @classmethod
    def of(cls, drawings: Vectors, image: Vectors, others: Vectors) -> "Closeness":
        own, rest = float((drawings @ image).mean()), (drawings @ others.T).mean(0)
        return cls(own, float(rest.mean()), float((rest < own).mean()))


@dataclass(frozen=True)
class Case:
    name: str
    caption: str
    thumbnails: list[str]  # the image, then its drawings
    from_caption: Closeness
    from_class: Closeness  # the control: drawings from the class's name alone


@dataclass(frozen=True)
class Leakage:
    cases: list[Case]

    def figures(self) -> dict[str, Difference]:
        told, control = zip(*((c.from_caption, c.from_class) for c in self.cases), strict=True)
        chance = [0.5] * len(told)
        return {
            "cosine_gap": Difference.of([c.own for c in told], [c.others for c in told]),
            "above_chance": Difference.of([c.beaten for c in told], chance),
            "above_chance_without_captions": Difference.of([c.beaten for c in control], chance),
        }

    def in_words(self) -> str:
        gap, told, control = self.figures().values()
        clear = told.interval and told.interval[0] > 0
        return (
            f"{'Captions single out their images' if clear else 'No leakage was found'}. In"
            f" {len(self.cases)} tries, drawings from a caption were closer to its image than to"
            f" {0.5 + told.mean:.0%} of the class's others. That is {told} points beside chance,"
            f" and from class names alone it is {control}. The cosine was {gap.mean:+.3f} higher."
        )

    def page(self) -> str:
        pages = Environment(
            loader=PackageLoader("fedfill.apps.leakage"), autoescape=True, undefined=StrictUndefined
        )
        worst_first = sorted(self.cases, key=lambda case: -case.from_caption.beaten)
        return pages.get_template("leakage.html").render(cases=worst_first, verdict=self.in_words())


def audit(source: str, settings: Settings, count: int) -> Leakage:
    generator = settings.generator
    if generator.gallery or generator.queue or generator.backend != "diffusers":
        raise InputError("The audit draws on this machine, with diffusers or generator.code.")
    entries = list_entries(source, IMAGE, settings.data)
    classes = ClassMap.from_labels((e.label for e in entries), settings.data.classes, fewest=1)
    medium = Images(1, pixel_range=settings.model.pixel_range)
    data = decode_entries(source, entries, classes, medium, settings.data.skip_unreadable)
    data = data[np.unique(data.digests, return_index=True)[1]]  # a copy is no other image
    backends = Backends(settings, classes, choose_device(settings.device), Cancellation())
    random = np.random.default_rng(derive_seed(settings.seed, "leakage"))
    has_others = np.bincount(data.labels)[data.labels] > 1
    cases: list[Case] = []
    for row in track(random.permutation(np.flatnonzero(has_others))[:count], "Auditing"):
        rest = np.flatnonzero((data.labels == data.labels[row]) & (np.arange(len(data)) != row))
        entry, others = data.entries[row], data.entries[random.permutation(rest)[:OTHERS]]
        plain = settings.prompts.template.replace("{subject}", classes.subject(entry.label))
        cases += filter(None, [_case(backends, entry, list(others), plain, int(row))])
    if len(cases) < 2:
        raise InputError("The audit needs two images of a class, and drawings for their captions.")
    return Leakage(cases)


def _case(
    backends: Backends, entry: Entry, others: Sequence[Entry], plain: str, row: int
) -> Case | None:
    image, scorer = decode(entry.content), backends.scorer
    (caption,) = backends.captioner.caption([image])
    told, control = (_draw(backends, text, entry.label, row) for text in (caption, plain))
    if not told or not control:
        return None
    vectors = scorer.images([image, *(decode(each.content) for each in others)])
    near = (Closeness.of(scorer.images(each), vectors[0], vectors[1:]) for each in (told, control))
    return Case(entry.name, caption, list(map(thumbnail, [image, *told])), *near)


def _draw(backends: Backends, prompt: str, label: str, row: int) -> list[Image.Image]:
    seeds = (derive_seed(row, "leakage", serial) for serial in range(DRAWINGS))
    orders = [Order(label=label, prompt=prompt, seed=seed, serial=0) for seed in seeds]
    return [decode(each.content) for each in backends.generator.draw(orders) if not each.fault]
