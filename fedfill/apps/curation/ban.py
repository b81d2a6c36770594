"""A ban or a lift is a file that the next round reads, so it can be made while a run is going."""

import secrets
from collections.abc import Sequence

import pandas as pd

from fedfill.apps.inspection.catalog import Catalog
from fedfill.base.errors import InputError
from fedfill.runs.damage import require_intact
from fedfill.runs.pool.bans import BAN_PREFIX, LIFTS_FOLDER, Act, Ban, Bans, Lift, prompt_digest
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.run_folder import BANS_FOLDER, RunFolder

NEEDED = ("pool/", "rounds/", "bans/", "purges/")
COLUMNS = ["id", "made", "since_round", "images", "prompt", "reason"]
COLUMNS += ["covers", "lifted", "lifted_since_round", "lift_reason"]


def ban(catalog: Catalog, images: Sequence[str], prompt: str | None, reason: str) -> Ban:
    """Return the ban, which lists the images that it covers so far."""
    if not images and not prompt:
        raise InputError("Nothing to ban: give the ids of images, or a prompt.")
    require_intact(folder := catalog.folder, *NEEDED)
    record = Ban(
        after_round=folder.rounds_done(),
        reason=reason,
        images=extent(catalog, images, prompt),
        prompt=prompt,
        prompt_digest=prompt_digest(prompt) if prompt else None,
    )
    _save(folder, BANS_FOLDER, record)
    return record


def extent(catalog: Catalog, images: Sequence[str], prompt: str | None) -> list[str]:
    """The images that such a ban would cover."""
    of_prompt = catalog.drawn().get(prompt_digest(prompt), ()) if prompt else ()
    return list(dict.fromkeys([*catalog.find(images)["id"], *sorted(of_prompt)]))


def lift(catalog: Catalog, ids: Sequence[str], reason: str) -> Lift:
    """End the bans with these ids, and take the images with these ids out of all other bans."""
    if not ids:
        raise InputError("Nothing to lift: give the ids of bans, or of images.")
    require_intact(folder := catalog.folder, *NEEDED)
    covered = catalog.covered(bans := Bans.read(folder))
    ended = [_standing(bans, each) for each in ids if each.startswith(BAN_PREFIX)]
    images = set(catalog.find([each for each in ids if not each.startswith(BAN_PREFIX)])["id"])
    if free := images.difference(*covered.values()):
        raise InputError(f"No ban covers the image {min(free)}.")
    touched = {name: held for name, held in covered.items() if held & images}
    # A ban is over once it covers no image, unless it also keeps a prompt from being drawn.
    ended += [n for n, held in touched.items() if held <= images and not bans.made[n].prompt_digest]
    record = Lift(
        after_round=folder.rounds_done(),
        reason=reason,
        bans=sorted(set(ended)),
        images={name: sorted(held & images) for name, held in touched.items() if name not in ended},
    )
    _save(folder, f"{BANS_FOLDER}/{LIFTS_FOLDER}", record)
    return record


def list_bans(catalog: Catalog) -> pd.DataFrame:
    applied = Ledger().advance(catalog.folder, catalog.latest).bans
    covered, rows = catalog.covered(bans := Bans.read(catalog.folder)), []
    for name, record in bans.made.items():
        row = record.model_dump(mode="json") | {"id": record.id, "since_round": applied.get(name)}
        row["covers"], reasons = sorted(covered.get(name, ())), []
        for key, each in bans.lifts.items():
            if name in each.bans or name in each.images:
                row["lifted"] = "wholly" if name in each.bans else "in part"
                row["lifted_since_round"] = applied.get(key)
                reasons.append(each.reason)
        rows.append(row | {"lift_reason": "; ".join(filter(None, reasons))})
    rounds = dict.fromkeys(("since_round", "lifted_since_round"), "Int64")
    return pd.DataFrame(rows, columns=COLUMNS).astype(rounds)


def _standing(bans: Bans, wanted: str) -> str:
    if not (name := next((name for name, each in bans.made.items() if each.id == wanted), None)):
        raise InputError(f"There is no ban {wanted}. `fedfill pool bans` has the ids.")
    if name not in bans.standing():
        raise InputError(f"{wanted} has been lifted already.")
    return name


def _save(folder: RunFolder, place: str, record: Act) -> None:
    folder.save(f"{place}/{record.made:%Y%m%d-%H%M%S-%f}-{secrets.token_hex(2)}.json", record)
