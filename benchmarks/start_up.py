"""How long help and a settings error take, beside `import torch`."""

import subprocess
import sys
import time
from statistics import median

REPEATS = 7
COMMANDS = {
    "import torch": "-c import\ttorch",
    "fedfill --help": "-m fedfill_cli --help",
    "a settings error": "-m fedfill_cli run --preset demo --set ronuds=3 --out unused",
}


def seconds(arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments.split(" ")], capture_output=True, check=False)
    return time.perf_counter() - started


def main() -> None:
    tries = zip(*([*map(seconds, COMMANDS.values())] for _ in range(REPEATS)), strict=True)
    times = dict(zip(COMMANDS, tries, strict=True))
    for name, own in times.items():
        share = median(own) / median(times["import torch"])
        print(f"{name}: {median(own):.2f} s ({min(own):.2f} to {max(own):.2f}), {share:.2f} of it")


if __name__ == "__main__":
    main()
