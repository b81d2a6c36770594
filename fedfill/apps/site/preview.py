"""What the site's captions would be, for its owner to see before joining. Nothing is sent."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedfill.apps.site.home import CACHE_FOLDER, make_home
from fedfill.apps.site.policy import KNOWN_CAPTIONERS, Policy
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.base.progress import track
from fedfill.data.disk_cache import cache_in
from fedfill.data.entry import Entry, UnreadableError
from fedfill.data.sources import list_entries
from fedfill.modalities.image.decoding import glance
from fedfill.modalities.registry import IMAGE
from fedfill.report.thumbnails import thumbnail
from fedfill.settings.data import DataSettings
from fedfill.settings.generation import CaptionerSettings
from fedfill.storage.store import Store
from fedfill.synthesis.caption_filter import CaptionFilter
from fedfill.synthesis.captioner import BATCH_SIZE, TransformersCaptioner

PREVIEW_FILE = "preview.html"


@dataclass(frozen=True)
class Previewed:
    entry: Entry
    caption: str
    objection: str | None


def captioner_of(policy: Policy) -> str:
    return policy.captions.model or KNOWN_CAPTIONERS[0]


def preview(data: str, policy: Policy, count: int, home: Path) -> list[Previewed]:
    make_home(home)
    rules = DataSettings(**dict(policy.data))
    with cache_in(home / CACHE_FOLDER):
        entries, device = (
            _across_classes(list_entries(data, IMAGE, rules))[:count],
            choose_device(policy.device),
        )
    captioner = TransformersCaptioner(
        CaptionerSettings(model=captioner_of(policy)), device, policy.speed
    )
    caption_filter, captions = CaptionFilter(policy.captions, device), []
    entries = [entry for entry in entries if _readable(entry, policy.skip_unreadable)]
    for start in track(range(0, len(entries), BATCH_SIZE), "Captioning"):
        batch = entries[start : start + BATCH_SIZE]
        captions += captioner.caption([glance(entry.content) for entry in batch])
    return [
        Previewed(e, text, caption_filter.objection(text))
        for e, text in zip(entries, captions, strict=True)
    ]


def write_page(rows: list[Previewed], model: str, home: Path) -> Path:
    pages = Environment(
        loader=PackageLoader("fedfill.apps.site"), autoescape=True, undefined=StrictUndefined
    )
    cards = [(row, thumbnail(glance(row.entry.content))) for row in rows]
    page = pages.get_template(PREVIEW_FILE).render(cards=cards, model=model)
    Store(home).write(PREVIEW_FILE, page.encode())
    return home / PREVIEW_FILE


def _across_classes(entries: list[Entry]) -> list[Entry]:
    """Shuffled, with the classes taking turns."""
    turns: dict[str, int] = {}
    order = []
    for row in np.random.default_rng(0).permutation(len(entries)):
        label = entries[row].label
        turns[label] = turns.get(label, 0) + 1
        order.append((turns[label], label, row))
    return [entries[row] for *_, row in sorted(order)]


def _readable(entry: Entry, skip_unreadable: bool) -> bool:
    try:
        return bool(glance(entry.content))
    except UnreadableError as error:
        if skip_unreadable:
            return False
        advice = "Mend or remove it, or set skip_unreadable to true."
        raise InputError(f"{entry.name} cannot be read: {error}. {advice}") from None
