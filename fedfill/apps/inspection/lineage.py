"""One image, and all that is known of where it came from and where it went."""

import json
from dataclasses import dataclass
from typing import Any, Self

from PIL import Image

from fedfill.apps.inspection.catalog import Catalog
from fedfill.apps.inspection.display import render
from fedfill.apps.inspection.flags import last_audit
from fedfill.modalities.registry import MODALITIES
from fedfill.report.thumbnails import Preview
from fedfill.runs.pool.bans import Bans
from fedfill.runs.pool.samples import Sample

LARGE_PIXELS = 512


@dataclass(frozen=True, repr=False)
class Lineage:
    facts: dict[str, Any]
    _sample: Sample
    _past_round: int | None = None  # that the facts are of, unless it is the latest

    @classmethod
    def read(cls, catalog: Catalog, image: str, number: int | None = None) -> Self:
        row = catalog.find([image], number)
        (sample,), (facts,) = catalog.samples(row), json.loads(row.to_json(orient="records"))
        audit = last_audit(catalog.folder)
        facts["captions"] = [caption.model_dump() for caption in sample.captions]
        facts["findings"] = audit.findings(sample.id) if audit else {}
        facts["flags"], bans = list(facts["findings"]), Bans.read(catalog.folder)
        held = (bans.made[name] for name, ids in catalog.covered(bans).items() if sample.id in ids)
        facts["bans"] = {ban.id: ban.reason for ban in held}
        return cls(facts, sample, None if number == catalog.latest else number)

    @property
    def content(self) -> bytes:
        """The stored file: PNG, or for a clip WAV."""
        return self._sample.content

    @property
    def picture(self) -> Image.Image:
        return self._sample.picture

    def preview(self) -> Preview:
        return Preview.of(self._sample, LARGE_PIXELS)

    def story(self) -> list[tuple[str, str]]:
        """The facts in the order in which they came about, worded for people."""
        facts, manner = self.facts, self._sample.manner
        drawn_with = [
            f"{key} {facts[key]}"
            for key in ("seed", "steps", "guidance", "size", "seconds")
            if facts.get(key) is not None
        ]
        lines = [
            (MODALITIES[self._sample.kind].noun, f"{facts['id']}, of the class {facts['label']}"),
            ("as of", self._past_round and f"round {self._past_round}"),
            *(("caption", f"{each['client']}: {each['text']}") for each in facts["captions"]),
            ("prompt", facts["prompt_written"]),
            ("written by", facts["prompt_model"] or "the template"),
            ("given start", facts["prompt_given"]),
            ("shortened to", "" if facts["prompt"] == facts["prompt_written"] else facts["prompt"]),
            ("generator", f"{facts['model']} ({facts['backend']})"),
            ("revision", facts["revision"]),
            ("drawn", ", ".join([f"round {facts['round']}", *drawn_with])),
            ("spoken", manner and f"by {manner.voice}, speed {manner.speed}, pitch {manner.pitch}"),
            ("sent to", ", ".join(facts["clients"]) or "no client"),
            ("reused", f"{facts['reused']} time{'' if facts['reused'] == 1 else 's'}"),
            ("status", self._status()),
            *(("ban", f"{ban}: {why}" if why else ban) for ban, why in facts["bans"].items()),
            *(("last audit", finding) for finding in facts["findings"].values()),
        ]
        return [(name, text) for name, text in lines if text]

    def _status(self) -> str:
        left, withdrawn = self.facts["left_in_round"], self.facts["withdrawn_in_round"]
        place = f"left the pool in round {left}" if left else "in the pool"
        if not self.facts["banned"]:  # a ban that has since been lifted, or a rejected stint
            return f"{place}; withdrawn from clients in round {withdrawn}" if withdrawn else place
        if withdrawn:
            return f"{place}; banned since round {withdrawn}"
        return f"{place}; banned {'later' if self._past_round else 'from the next round on'}"

    def __repr__(self) -> str:
        return "\n".join(f"{name:>12}  {text}" for name, text in self.story())

    def _repr_html_(self) -> str:
        return render("lineage.html", preview=self.preview(), story=self.story())
