"""pfl's processes meet as it is imported. Here they do so by a file, and open no outside port."""

import os
from functools import partial

from torch import distributed

if __name__ == "__main__":
    distributed.init_process_group = partial(
        distributed.init_process_group,
        init_method=f"file://{os.environ['BENCH_OUT']}/meeting",
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ.get("WORLD_SIZE", 1)),
    )
    from benchmarks.speed.with_pfl import main

    main()
