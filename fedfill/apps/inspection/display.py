"""How pictures appear in a notebook."""

from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from fedfill.report.thumbnails import Preview
from fedfill.runs.pool.samples import Sample

TEMPLATES = Environment(
    loader=PackageLoader("fedfill.apps.inspection"),
    autoescape=select_autoescape(),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: Any) -> str:
    return TEMPLATES.get_template(template).render(values)


@dataclass(frozen=True, repr=False)
class ContactSheet:
    samples: list[Sample]
    total: int

    def __repr__(self) -> str:
        return f"<pictures of {len(self.samples)} of {self.total} images>"

    def _repr_html_(self) -> str:
        cards = [(sample, Preview.of(sample)) for sample in self.samples]
        return render("sheet.html", cards=cards, total=self.total)
