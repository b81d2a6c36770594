"""Who was weak on which class, and what they got for it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedfill.engine.presentation import Presentation, Summary, Table, percent
from fedfill.methods.flick.records import Decided
from fedfill.runs.pool.bans import erased_images
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.records import RoundRecord
from fedfill.runs.run_folder import RunFolder

MOST_ROWS = 30


class Decisions(Presentation):
    template = Path(__file__).parent / "templates/panels.html"
    fine_tuning_steps = ("decide", "fine-tune")

    def view(self, folder: RunFolder) -> dict[str, Any]:
        decisions = [Decided(**each.details).decision for each in folder.manifests()]
        received: dict[str, Counter[str]] = {}  # by client, then class
        erased = erased_images(folder)
        for each, life in Ledger().advance(folder, len(decisions)).lives.items():
            for client in () if life.withdrawn or each in erased else life.holders:
                received.setdefault(client, Counter())[life.label] += 1
        return {"decisions": decisions, "received": received}

    def uses_synthetic(self, summary: Summary) -> bool:
        return True  # also what a warm start has left out of the model, but in the pool

    def artifacts(self, manifest: RoundRecord, classes: Sequence[str]) -> dict[str, Table]:
        decision = Decided(**manifest.details).decision
        clients = list(decision.accuracies)[:MOST_ROWS]

        def cell(index: int, client: str) -> str:
            weak = client in decision.weak.get(classes[index], ())
            return f"{'▼ ' if weak else ''}{percent(decision.accuracies[client][index])}"

        rows = [(n, *(cell(i, c) for c in clients)) for i, n in enumerate(classes[:MOST_ROWS])]
        caption = (
            f"Round {manifest.round}: each site's model on the pool. ▼ marks where it is weak, and"
            " gets images."
        )
        return {"decision-matrix": Table(caption, ("class", *clients), rows)}


PRESENTATION = Decisions()
