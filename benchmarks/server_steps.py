"""Flick's steps on the demo as fedfill runs them, against one item at a time with no cache."""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.runs import bench, train
from fedfill.runs.run_folder import RunFolder
from fedfill.synthesis import captioner
from fedfill.synthesis.cache import Cache
from fedfill.synthesis.embedder import SentenceEmbedder

STEPS = ("summarise", "prompt", "retrieve", "generate")


def one_by_one() -> ExitStack:
    def fetch(_: Any, requests: Sequence[Any], buy: Callable[..., Any], *__: Any) -> list[Any]:
        return [buy([request])[0] for request in requests]

    def embed_each(embedder: SentenceEmbedder, texts: Sequence[str]) -> Any:
        return np.concatenate([embed(embedder, [text]) for text in texts])

    embed, patches = SentenceEmbedder.embed, ExitStack()
    patches.enter_context(patch.object(Cache, "fetch", fetch))
    patches.enter_context(patch.object(SentenceEmbedder, "embed", embed_each))
    patches.enter_context(patch.object(captioner, "BATCH_SIZE", 1))
    return patches


def seconds_by_step(rounds: int) -> Counter[str]:
    with tempfile.TemporaryDirectory() as home:
        train(out := Path(home) / "run", ["demo", "flick"], [f"rounds={rounds}", "workers=1"])
        seconds: Counter[str] = Counter()
        for manifest in RunFolder(out).manifests():
            seconds.update({step: manifest.seconds_by_step[step] for step in STEPS})
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    with bench():
        ours = seconds_by_step(rounds)
        with one_by_one():
            plain = seconds_by_step(rounds)
    for step in STEPS:
        print(f"{step}: {ours[step]:.1f} s against {plain[step]:.1f} s")
    print(f"In all, {plain.total() / ours.total():.1f} times as fast.")


if __name__ == "__main__":
    main()
