"""What a round starts from: the last round's pool, as people have changed it since."""

from collections.abc import Collection

from pydantic import BaseModel

from fedfill.runs.pool.bans import Bans, Drawn, digests_of, prompt_digest, read_purges
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.members import Member
from fedfill.runs.pool.samples import read_table
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import read_stints


class Stock(BaseModel):
    """Taken once, so that a ban made during a round waits for the next."""

    pool: list[Member] = []  # oldest first
    withdrawn: list[str] = []  # every image that clients must not train on
    newly_withdrawn: list[str] = []
    restored: list[str] = []  # to the pool
    returned: list[str] = []  # to the clients that held them
    new_bans: list[str] = []  # and lifts
    banned_prompts: list[str] = []  # digests
    purged_clients: list[str] = []


def take_stock(folder: RunFolder, ledger: Ledger, rewind_to: int | None = None) -> Stock:
    """A rewind withdraws what was drawn after that round, and restores what that pushed out."""
    bans, purges, lives = Bans.read(folder), read_purges(folder), ledger.lives
    new = [name for name in (*bans.made, *bans.lifts) if name not in ledger.bans]
    unwanted, freed = {each for purge in purges for each in purge.images}, set[str]()
    classes = {*folder.record().classes.names}
    unwanted |= {each for each, life in lives.items() if life.label not in classes}
    if new:
        drawn = _drawn_from(folder, ledger, digests_of(bans.made.values()))
        unwanted.update(*bans.covered(drawn).values())
        freed = _freed(folder, ledger, bans, drawn)
    if rewind_to is not None:
        unwanted |= {each for each, life in lives.items() if life.round > rewind_to}
    was_out = {each for each, life in lives.items() if life.withdrawn}
    out = (was_out - freed) | unwanted

    def comes_back(each: str) -> bool:
        """One that the cap had dropped before it was banned goes back only to its clients."""
        life = lives[each]
        is_rewound = rewind_to is not None and (life.left or 0) > rewind_to
        return each not in out and (is_rewound or (each in was_out and life.left == life.withdrawn))

    restored, withdrawn = list(filter(comes_back, lives)), [each for each in lives if each in out]
    return Stock(
        pool=[member for member in ledger.pool(also=set(restored)) if member.id not in out],
        withdrawn=withdrawn,
        newly_withdrawn=[each for each in withdrawn if each not in was_out],
        restored=restored,
        returned=sorted(was_out - out),
        new_bans=new,
        banned_prompts=bans.prompts(),
        purged_clients=[purge.client for purge in purges],
    )


def _drawn_from(folder: RunFolder, ledger: Ledger, digests: Collection[str]) -> Drawn:
    """The images of these prompts, as written or as shortened for the generator."""
    drawn: dict[str, set[str]] = {digest: set() for digest in digests}
    for number in {life.round for life in ledger.lives.values()} if digests else ():
        for row in read_table(folder, number, ["id", "prompt", "prompt_written"]).to_pylist():
            for form in ("prompt", "prompt_written"):
                drawn.get(prompt_digest(row[form]), set()).add(row["id"])
    return drawn


def _freed(folder: RunFolder, ledger: Ledger, bans: Bans, drawn: Drawn) -> set[str]:
    """What new lifts let go of. An image of a rejected stint would be out without any ban."""
    freed: set[str] = set()
    for lift in (lift for name, lift in bans.lifts.items() if name not in ledger.bans):
        ended = (bans.made[name] for name in lift.bans if name in bans.made)
        freed.update(*lift.images.values(), *(ban.reach(drawn) for ban in ended))
    rewound = _rewound_rounds(folder) if freed else set()
    return {e for e in freed & ledger.lives.keys() if ledger.lives[e].round not in rewound}


def _rewound_rounds(folder: RunFolder) -> set[int]:
    stints, rounds = read_stints(folder), set[int]()
    for plan in (stint.plan for stint in stints):
        if plan.parent and (verdict := stints[plan.parent - 1].verdict):
            rounds.update(range(verdict.last_round + 1, plan.first_round))
    for change in folder.record().changes:
        if change.pool_round is not None:
            rounds.update(range(change.pool_round + 1, change.first_round))
    return rounds
