"""What the three other runners share. As in fedfill, channels are last and SGD is fused."""

import json
import os
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

Batch = tuple[torch.Tensor, torch.Tensor]


class Work:
    def __init__(self) -> None:
        self.folder = Path(os.environ["BENCH_WORK"])
        self.plan: dict[str, Any] = json.loads((self.folder / "plan.json").read_text())
        self.pixels = np.asarray(np.load(self.folder / "pixels.npy", mmap_mode="r"))
        self.labels = np.load(self.folder / "labels.npy")
        self.network = self._network()
        self._ends: list[float] = []
        self._accuracy = 0.0

    def size(self, client: int) -> int:
        return self.plan["starts"][client + 1] - self.plan["starts"][client]

    def optimiser(self, parameters: Iterable[nn.Parameter], **_: Any) -> torch.optim.SGD:
        rate, momentum = self.plan["learning_rate"], self.plan["momentum"]
        return torch.optim.SGD(parameters, rate, momentum, fused=True)

    def batches(self, client: int, seed: int) -> Iterator[Batch]:
        """Of all epochs. A lone last image joins the batch before it."""
        random, size, count = (
            np.random.default_rng(seed),
            self.plan["batch_size"],
            self.size(client),
        )
        for _ in range(self.plan["epochs"]):
            for rows in np.split(random.permutation(count), range(size, count - 1, size)):
                yield self._batch(self.plan["starts"][client] + rows)

    def train(self, client: int, seed: int) -> None:
        optimiser = self.optimiser(self.network.train().parameters())
        for images, targets in self.batches(client, seed):
            optimiser.zero_grad()
            functional.cross_entropy(self.network(images), targets).backward()
            optimiser.step()

    @torch.no_grad()
    def test(self, part: int = 0, parts: int = 1) -> int:
        """How many it gets right, of this part of the test images."""
        self.network.eval()
        rows = np.array_split(np.arange(self.plan["starts"][-1], len(self.labels)), parts)[part]
        size = self.plan["test_batch"]
        batches = map(self._batch, np.split(rows, range(size, len(rows), size)))
        return sum(int((self.network(x).argmax(1) == targets).sum()) for x, targets in batches)

    def end_round(self, right: int) -> None:
        self._accuracy = right / (len(self.labels) - self.plan["starts"][-1])
        self._ends.append(time.time())

    def report(self) -> None:
        out = Path(os.environ["BENCH_OUT"])
        weights = {name: each.contiguous() for name, each in self.network.state_dict().items()}
        safetensors.torch.save_file(weights, out / "model.safetensors")
        (out / "rounds.json").write_text(
            json.dumps({"ends": self._ends, "accuracy": self._accuracy})
        )

    def _batch(self, rows: Any) -> Batch:
        images = torch.from_numpy(self.pixels[rows]).permute(0, 3, 1, 2) / 255
        mean, std = self.plan["mean"], self.plan["std"]
        if len({*mean}) == len({*std}) == 1:
            mean, std = mean[0], std[0]
        else:
            mean, std = torch.tensor([mean, std])[..., None, None]
        return (images - mean) / std, torch.from_numpy(self.labels[rows])

    def _network(self) -> nn.Module:
        if (name := self.plan["architecture"]) == "small-cnn":
            layers: OrderedDict[str, nn.Module] = OrderedDict()
            for index, (before, after) in enumerate(((3, 16), (16, 32), (32, 64))):
                layers[f"conv{index}"] = nn.Conv2d(before, after, 3, 2, 1)
                layers[f"norm{index}"] = nn.BatchNorm2d(after)
                layers[f"relu{index}"] = nn.ReLU(inplace=True)
            head = nn.Linear(1024, self.plan["classes"])
            network: Any = nn.Sequential(
                OrderedDict(features=nn.Sequential(layers), flat=nn.Flatten(), head=head)
            )
        else:
            import timm

            network = timm.create_model(name, num_classes=self.plan["classes"])
        network.load_state_dict(safetensors.torch.load_file(self.folder / "initial.safetensors"))
        return network.to(memory_format=torch.channels_last)


shared_work = cache(Work)  # a process keeps its model and its mapping of the data
