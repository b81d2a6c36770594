"""What summary.json says of generation."""

from collections import Counter
from typing import Any

from fedfill.engine.generation.spending import spending_by_round
from fedfill.engine.run import Run
from fedfill.runs.pool.generation import Generated


def totals(run: Run) -> dict[str, Any]:
    counts: Counter[str] = Counter()
    prompt_faults: Counter[str] = Counter()
    image_faults: Counter[str] = Counter()
    for number in range(1, run.folder.rounds_done() + 1):
        details = Generated.of(run.folder, number)
        supply, writing = details.supply, details.writing
        counts.update(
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
    course = spending_by_round(run.folder, run.start.first_round)
    ends = ((number, spent.exhausted(run.settings)) for number, spent in course.items())
    spent_in, budget = next((end for end in ends if end[1]), (None, None))
    whole = spending_by_round(run.folder, 1)[run.folder.rounds_done()]
    return {
        **counts,
        "prompt_faults": prompt_faults,
        "image_faults": image_faults,
        "budget_spent_in_round": spent_in,
        "budget_spent": budget,
        "money": None if run.settings.unpriced() else whole.money(run.settings),
    }
