"""Every random draw derives from the run's seed and from what the draw is for."""

import hashlib
import json


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A 31-bit seed, which every library and service accepts.

    Call it as `derive_seed(run_seed, round, client, "batches")`. No stream is shared, so neither
    the order of tasks nor a restart can change a draw.
    """
    digest = hashlib.sha256(json.dumps([seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1
