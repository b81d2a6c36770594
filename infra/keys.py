"""Random passwords, and S3 keys that reach only what each party needs.

`python -m infra.keys SITE...` keeps those that exist, so run it again to add a site.
"""

import json
import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from dotenv import dotenv_values, set_key

from fedfill.base.errors import InputError
from fedfill.storage.mailbox.protocol import require_name

BUCKET = "fedfill"
EXCHANGE = f"{BUCKET}/exchange"
QUEUE = f"{BUCKET}/workers"
IDENTITIES_FILE = "s3.json"
PASSWORDS_FILE = "servers.env"
ADDRESS = "AWS_ENDPOINT_URL"
COMPOSE_ADDRESS = "http://127.0.0.1:8333"

Environment = dict[str, str]


def make_keys(
    folder: Path, sites: Sequence[str], address: str | None = None
) -> dict[str, Environment]:
    """Write SeaweedFS's identities, and each party's keys and the store's address as PARTY.env."""
    address = address or _stored(folder / "coordinator.env").get(ADDRESS, COMPOSE_ADDRESS)
    if not re.fullmatch(r"https?://[\w.:/\[\]-]+", address):
        raise InputError("The address must be a URL such as https://s3.example.org.")
    grants = {"coordinator": [f"{verb}:{BUCKET}" for verb in ("Read", "Write", "List")]}
    grants["worker"] = _grant(QUEUE, "Read", "Write", "List")
    known = [path.stem.removeprefix("site-") for path in sorted(folder.glob("site-*.env"))]
    for site in map(require_name, [*known, *sites]):
        own = _grant(f"{EXCHANGE}/sites/{site}", "Read", "Write", "List")
        grants[f"site-{site}"] = own + _grant(f"{EXCHANGE}/shared", "Read", "List")

    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    keys = {
        party: _kept(folder / f"{party}.env", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
        for party in grants
    }
    for party in keys:
        places = {"FEDFILL_EXCHANGE": f"s3://{EXCHANGE}"} if party.startswith("site-") else {}
        stored = _stored(file := folder / f"{party}.env")
        _write(file, {k: v for k, v in places.items() if k not in stored} | {ADDRESS: address})
    identities = [
        {
            "name": party,
            "credentials": [dict(zip(("accessKey", "secretKey"), own.values(), strict=True))],
            "actions": grants[party],
        }
        for party, own in keys.items()
    ]
    (folder / IDENTITIES_FILE).write_text(json.dumps({"identities": identities}, indent=1))
    return keys


def make_passwords(folder: Path) -> Environment:
    return _kept(folder / PASSWORDS_FILE, "PREFECT_PASSWORD", "POSTGRES_PASSWORD")


def _grant(prefix: str, *verbs: str) -> list[str]:
    return [f"{verb}:{prefix}/*" for verb in verbs]


def _kept(path: Path, *names: str) -> Environment:
    if not path.exists():
        _write(path, {name: secrets.token_hex(20) for name in names})
    stored = _stored(path)
    if lost := [name for name in names if name not in stored]:
        raise InputError(f"{path} has no {lost[0]}. Restore it, or delete the file for new keys.")
    return {name: stored[name] for name in names}


def _stored(path: Path) -> Environment:
    return {
        name: value for name, value in dotenv_values(path, encoding="utf-8-sig").items() if value
    }


def _write(path: Path, values: Environment) -> None:
    """What its owner has added stays."""
    path.touch(mode=0o600)
    for name, value in values.items():
        set_key(path, name, value, quote_mode="never")


def main(
    sites: Annotated[list[str], typer.Argument(help="The sites' names.")],
    folder: Path = Path("infra/secrets"),
    address: Annotated[
        str | None, typer.Option(help="The store's URL. Without it, the last one, or Compose's.")
    ] = None,
) -> None:
    try:
        make_keys(folder, sites, address)
        make_passwords(folder)
    except InputError as error:
        raise typer.BadParameter(str(error)) from None
    print(f"Wrote {folder}. Give each site its own site-NAME.env, and no other file.")


if __name__ == "__main__":
    typer.run(main)
