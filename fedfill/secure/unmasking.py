"""The coordinator's side: take the masks that are left out of the sum."""

from collections.abc import Collection, Mapping

from fedfill.secure import primitives, ring
from fedfill.secure.roster import Roster


def unmask(
    total: ring.Vector,
    roster: Roster,
    survivors: Collection[str],
    shares: Mapping[str, Mapping[str, str]],
) -> None:
    """In place. `shares` is what at least the threshold of sites revealed, by who revealed it."""
    holders = sorted(shares)[: roster.threshold]
    masks = []
    for name in shares[holders[0]]:
        seed = primitives.combine(
            {roster.names.index(holder): bytes.fromhex(shares[holder][name]) for holder in holders}
        )
        if name in survivors:
            masks.append((seed, False))
        else:  # add what it would have added
            keys = {other: roster.offers[other].mask_key for other in survivors}
            masks += [(primitives.agree(seed, key), name < other) for other, key in keys.items()]
    ring.add_masks(total, masks)
