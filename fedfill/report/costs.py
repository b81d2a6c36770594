"""The cost ledger: a row for each round, read from its manifest."""

from collections.abc import Sequence

from fedfill.engine.generation.spending import spending_by_round
from fedfill.engine.method import presentations
from fedfill.runs.pool.generation import Generated
from fedfill.runs.run_folder import RunFolder

COSTS_FILE = "costs.csv"
# The parts of the time that synthetic data adds, and the steps that count as each.
# Methods name those of fine-tuning. The extra local training is a share of the step `train`.
TIME_PARTS = {
    "summary": ("summarise",),
    "llm": ("prompt",),
    "retrieval": ("retrieve",),
    "generation": ("generate",),
}
PEAKS = ("peak_memory", "peak_gpu_memory")

Row = dict[str, float | None]


def cost_ledger(folder: RunFolder) -> list[Row]:
    settings, rows, paid = folder.settings(), [], 0.0
    spending = spending_by_round(folder, 1)
    tuning = [step for each in presentations(settings) for step in each.fine_tuning_steps]
    parts = TIME_PARTS | {"fine_tuning": tuple(tuning)}
    for each in folder.manifests():
        details, steps = Generated.model_validate(each.details), each.seconds_by_step
        fees = spending[each.round].money(settings) - paid
        paid += fees
        row: Row = {
            "round": each.round,
            "seconds": each.seconds,
            "seconds_extra_training": steps.get("train", 0) * each.synthetic_share,
            **{f"seconds_{p}": sum(steps.get(s, 0) for s in own) for p, own in parts.items()},
            **each.model_dump(include={"bytes_down", "bytes_up", *PEAKS}),
            "input_tokens": details.writing.input_tokens,
            "output_tokens": details.writing.output_tokens,
            "fees": None if settings.unpriced() else fees,
            "images_generated": len(details.supply.drawn(each.round)),
            "images_reused": len(details.supply.reused(each.round)),
        }
        rows.append(row)
    return rows


def total(rows: Sequence[Row]) -> Row:
    """Sums, or for memory the highest. None where no round has a figure."""
    known = {key: [value for row in rows if (value := row[key]) is not None] for key in rows[0]}
    return {
        key: (max if key in PEAKS else sum)(values) if values else None
        for key, values in known.items()
    }
