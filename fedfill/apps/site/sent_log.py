"""sent.log: everything that has left the site, written down before it left."""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import groupby
from pathlib import Path

from fedfill.engine.client import AnyOp, Reveals
from fedfill.storage.mailbox.protocol import CAUSES, HEARTBEAT_SECONDS, VERSION, Answer, Call
from fedfill.storage.message import Message

LOG_FILE = "sent.log"

logger = logging.getLogger(__name__)


class SentLog:
    def __init__(self, folder: Path) -> None:
        self.path = folder / LOG_FILE
        self._declared: tuple[str, Sequence[Reveals]] = "", ()

    def answering(self, call: Call, op: AnyOp) -> None:
        """The entry of this call will also say what its operation is declared to reveal."""
        self._declared = call.id, op.reveals

    def started(self, address: str) -> None:
        heartbeat = (
            f"fedfill's version ({VERSION}) and protocol, the time, a random id, the call in hand,"
            " about how many samples it trains on, its ε, and whether it demands secure sums"
        )
        self._add(f"started, writing to {address}", [f"every {HEARTBEAT_SECONDS} s: {heartbeat}"])

    def sending(self, call: Call, answer: Answer, reply: Message) -> None:
        told_of = [(key, v) for key, v in reply.fields.items() if v not in ({}, None)]
        lines = [f"{key}: {json.dumps(v, ensure_ascii=False)}" for key, v in told_of]
        if answer.refusal:
            lines.append(f'a refusal: this site "{CAUSES[answer.refusal]}"')
        parts = groupby(sorted(reply.tensors.items()), lambda each: each[0].partition("/")[0])
        for part, named in parts:
            shapes = [tensor.shape for _, tensor in named]
            values = f"{sum(shape.numel() for shape in shapes):,} numbers"
            layout = f"{len(shapes)} tensors" if shapes[1:] else " by ".join(map(str, shapes[0]))
            lines.append(f"{part}: {values} in {layout}")
        answered, declared = self._declared
        if answered == call.id and declared and not answer.refusal:
            what = (
                "the sum that it goes into" if "packed/vector" in reply.tensors else "such a reply"
            )
            lines.append(f"{what} reveals: {', '.join(declared)}")
        title = f"run {call.run}, round {call.round}, {call.operation}"
        self._add(title, [*(lines or ["a receipt"]), f"SHA-256: {answer.digest}"])
        logger.info("Answered %s.", title)

    def _add(self, title: str, lines: Iterable[str]) -> None:
        with self.path.open("a", encoding="utf-8") as log:
            print(f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC  {title}", file=log)
            print(*(f"    {line}" for line in lines), sep="\n", file=log, flush=True)
            os.fsync(log.fileno())
