"""`fedfill leakage`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from fedfill.base.errors import InputError
from fedfill.settings import resolve
from fedfill.settings.layers import DEFAULT_FILE
from fedfill.settings.registry import DEFAULT
from fedfill_cli.options import AsJson, Assignments, Params, Presets
from fedfill_cli.terminal import say


def leakage(
    data: Annotated[str, Option(metavar="DIR", help="The site's images.")],
    params: Params = None,
    presets: Presets = None,
    assignments: Assignments = None,
    sample: Annotated[int, Option(min=2, max=1000, help="How many images to caption.")] = 40,
    out: Annotated[Path, Option(metavar="FILE", help="The page.")] = Path("leakage.html"),
    as_json: AsJson = False,
) -> None:
    """At a site, draw from its captions and measure what they give away. Nothing is sent."""
    presets = presets or ([] if params or DEFAULT_FILE.exists() else ["images", DEFAULT])
    settings = resolve(presets, params, [f"data.train={data}", *(assignments or ())])
    if not settings.generator.exists:
        raise InputError("This draws from captions, so it needs a generator. Set generator.model.")

    from fedfill.apps.leakage.audit import audit
    from fedfill.report.overwriting import require_ours
    from fedfill.storage.store import Store

    require_ours(Store.at(out.parent), {out.name: b"<title>fedfill: what captions give away"})
    page = (found := audit(data, settings, sample)).page()
    out.parent.mkdir(parents=True, exist_ok=True)
    out.unlink(missing_ok=True)
    out.touch(mode=0o600)  # it has real pictures and their captions
    out.write_text(page, encoding="utf-8")
    if as_json:
        print(json.dumps({name: each.model_dump() for name, each in found.figures().items()}))
        return
    say(found.in_words())
    say(f"With the pictures, for you alone: {out}")
