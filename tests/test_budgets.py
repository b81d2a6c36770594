"""Budgets stop generation, and early stopping stops the run."""

import pytest

from fedfill import InputError
from fedfill.methods.flick.records import Decided
from fedfill.runs.pool.generation import Generated
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from tests.helpers import weights_of


@pytest.mark.parametrize(
    ("assignments", "figure", "lowest", "highest"),
    [
        (["budget.max_images=4"], "images_generated", 4, 4),
        (["budget.max_money=0.3", "generator.price_per_image=0.1"], "images_generated", 3, 3),
        (["budget.max_seconds=0"], "images_generated", 0, 0),
        (["budget.max_tokens=900", "prompts.writer=transformers"], "llm_input_tokens", 200, 800),
    ],
)
def test_a_spent_budget_stops_generation_but_not_training(
    train, always_weak, tmp_path, assignments, figure, lowest, highest
):
    summary = train(tmp_path, "rounds=2", *assignments)
    name = assignments[0].partition("=")[0]
    assert lowest <= summary[figure] <= highest
    assert summary["llm_input_tokens"] + summary["llm_output_tokens"] <= 900
    assert (summary["rounds"], summary["rounds_skipped"]) == (2, [])
    assert f"{name} was spent in round 1" in (tmp_path / "report.html").read_text()
    last = Generated.of(folder := RunFolder(tmp_path), 2)
    assert Decided(**folder.manifest(2).details).decision.weak
    assert (last.supply.by_prompt, last.writing.requests) == ([], 0)


def test_a_money_budget_needs_prices():
    with pytest.raises(InputError, match=r"needs prompts\.price_per_million_tokens"):
        resolve(["images", "flick"], assignments=["budget.max_money=5", "prompts.writer=openai"])


def test_early_stopping_exports_the_best_round_and_stays_stopped(train, tmp_path):
    stopping = ["rounds=30", "stopping.patience=2", "history.keep_checkpoints=1"]
    summary = train(tmp_path / "run", *stopping, recipe="fedavg")
    curve = [each.validation_accuracy for each in RunFolder(tmp_path / "run").manifests()]
    best = curve.index(max(curve)) + 1
    assert (summary["model_round"], summary["rounds"]) == (best, best + 2)
    assert (summary["stopped_early"], summary["validation_accuracy"]) == (True, max(curve))
    train(tmp_path / "short", f"rounds={best}", recipe="fedavg")
    assert train(tmp_path / "run", *stopping, recipe="fedavg")["rounds"] == best + 2
    assert weights_of(tmp_path / "run") == weights_of(tmp_path / "short")
