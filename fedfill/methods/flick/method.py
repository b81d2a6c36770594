"""Flick as the spine sees it."""

from collections import Counter
from dataclasses import replace
from typing import Any

from fedfill.federation import inbox
from fedfill.federation.run import Run
from fedfill.methods import fedavg
from fedfill.methods.flick.client import summarise
from fedfill.methods.flick.records import Details
from fedfill.storage.message import Message


def prepare(run: Run) -> dict[str, str]:
    """Load every model now, so that a missing one stops the run before round 1."""
    backends = run.backends
    # The writer comes first: a missing key is the quickest fault to find.
    _ = backends.writer, backends.generator, backends.captioner, backends.embedder
    return {"generator": backends.generator.origin.revision or ""}


def export(run: Run, checkpoint: Message) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    prompt_faults: Counter[str] = Counter()
    image_faults: Counter[str] = Counter()
    spent_in = []
    for number in range(1, run.folder.rounds_done() + 1):
        details = Details.of(run.folder, number)
        supply, writing = details.supply, details.writing
        totals.update(
            images_generated=len(supply.drawn(number)),
            images_reused=len(supply.reused(number)),
            images_short=supply.by_prompt.count(None),
            prompts_by_model=writing.by_model,
            prompts_by_template=writing.by_template,
            llm_requests=writing.requests,
            llm_input_tokens=writing.input_tokens,
            llm_output_tokens=writing.output_tokens,
        )
        prompt_faults.update(writing.faults)
        image_faults.update(supply.faults)
        if supply.spent(run.settings.budget.max_images):
            spent_in.append(number)
    return {
        **fedavg.export(run, checkpoint),
        **totals,
        "prompt_faults": prompt_faults,
        "image_faults": image_faults,
        "budget_spent_in_round": min(spent_in, default=None),
    }


FLICK = replace(
    fedavg.FEDAVG,
    operations={**fedavg.FEDAVG.operations, "summarise": summarise, "receive": inbox.receive},
    prepare=prepare,
    export=export,
    ignores=frozenset(),
)
