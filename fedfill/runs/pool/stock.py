"""What a round starts from: the last round's pool, less whatever was thrown out since."""

from collections.abc import Collection

from pydantic import BaseModel

from fedfill.runs.pool.bans import prompt_digest, read_bans, read_purges
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.members import Member
from fedfill.runs.pool.samples import read_table
from fedfill.runs.run_folder import RunFolder


class Stock(BaseModel):
    """Taken once, so that a ban made during a round waits for the next."""

    pool: list[Member] = []  # oldest first
    withdrawn: list[str] = []  # every image that clients must not train on
    newly_withdrawn: list[str] = []
    restored: list[str] = []
    new_bans: list[str] = []
    banned_prompts: list[str] = []  # digests
    purged_clients: list[str] = []


def take_stock(folder: RunFolder, ledger: Ledger, rewind_to: int | None = None) -> Stock:
    """A rewind withdraws what was drawn after that round, and restores what that pushed out."""
    bans, purges = read_bans(folder), read_purges(folder)
    new = {name: ban for name, ban in bans.items() if name not in ledger.bans}
    unwanted = {each for removal in (*new.values(), *purges) for each in removal.images}
    if digests := {ban.prompt_digest for ban in new.values() if ban.prompt_digest}:
        unwanted |= drawn_from(folder, ledger, digests)
    restored = []
    if rewind_to is not None:
        unwanted |= {each for each, life in ledger.lives.items() if life.round > rewind_to}
        restored = [
            each
            for each, life in ledger.lives.items()
            if (life.left or 0) > rewind_to and not life.withdrawn and each not in unwanted
        ]
    withdrawn = [each for each, life in ledger.lives.items() if life.withdrawn or each in unwanted]
    return Stock(
        pool=[member for member in ledger.pool(also=set(restored)) if member.id not in unwanted],
        withdrawn=withdrawn,
        newly_withdrawn=[each for each in withdrawn if not ledger.lives[each].withdrawn],
        restored=restored,
        new_bans=list(new),
        banned_prompts=[ban.prompt_digest for ban in bans.values() if ban.prompt_digest],
        purged_clients=[purge.client for purge in purges],
    )


def drawn_from(folder: RunFolder, ledger: Ledger, digests: Collection[str]) -> set[str]:
    """The images of these prompts, as written or as shortened for the generator."""
    return {
        row["id"]
        for number in {life.round for life in ledger.lives.values()}
        for row in read_table(folder, number, ["id", "prompt", "prompt_written"]).to_pylist()
        if any(prompt_digest(row[form]) in digests for form in ("prompt", "prompt_written"))
    }
