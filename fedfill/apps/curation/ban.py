"""A ban is a file that the next round reads, so it can be made while the run is going."""

import secrets
from collections.abc import Sequence

import pandas as pd

from fedfill.apps.inspection.catalog import Catalog
from fedfill.base.errors import InputError
from fedfill.runs.damage import require_intact
from fedfill.runs.pool.bans import Ban, prompt_digest, read_bans
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.stock import drawn_from
from fedfill.runs.run_folder import BANS_FOLDER


def ban(catalog: Catalog, images: Sequence[str], prompt: str | None, reason: str) -> Ban:
    """Return the ban, which lists the images that it covers so far."""
    if not images and not prompt:
        raise InputError("Nothing to ban: give the ids of images, or a prompt.")
    require_intact(catalog.folder, "pool/", "rounds/", "bans/", "purges/")
    folder, ids = catalog.folder, catalog.find(images)["id"].tolist()
    digest = prompt_digest(prompt) if prompt else None
    if digest:
        ids += sorted(drawn_from(folder, Ledger().advance(folder, catalog.latest), {digest}))
    record = Ban(
        after_round=folder.rounds_done(),
        reason=reason,
        images=list(dict.fromkeys(ids)),
        prompt=prompt,
        prompt_digest=digest,
    )
    name = f"{record.made:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}.json"
    folder.save(f"{BANS_FOLDER}/{name}", record)
    return record


def list_bans(catalog: Catalog) -> pd.DataFrame:
    applied = Ledger().advance(catalog.folder, catalog.latest).bans
    rows = [
        record.model_dump(mode="json") | {"since_round": applied.get(name)}
        for name, record in read_bans(catalog.folder).items()
    ]
    columns = ["made", "since_round", "images", "prompt", "reason"]
    return pd.DataFrame(rows, columns=columns).astype({"since_round": "Int64"})
