"""FedTextGrad's final prompt, and its scores beside those of the first and the last."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

import numpy as np

from fedfill.data.entry import Entry
from fedfill.engine import validation
from fedfill.engine.generation.spending import spending_by_round
from fedfill.engine.round import Round
from fedfill.engine.run import Run
from fedfill.methods.fedtextgrad.client import TEST
from fedfill.methods.fedtextgrad.records import (
    EVERYONE,
    Candidates,
    Details,
    Exported,
    State,
    Validated,
)
from fedfill.methods.fedtextgrad.steps import total
from fedfill.methods.fedtextgrad.surprisal import meter_of
from fedfill.methods.fedtextgrad.tutor import Tutor
from fedfill.runs.records import share_right
from fedfill.runs.run_folder import BLUEPRINT_FILE, CACHE_FOLDER, MODEL_FOLDER, PROMPT_FILE
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.language.account import Account

QUESTIONS_AT_ONCE = 32
DEVIATIONS = 1.96  # of a 95% interval


def export(r: Round, state: State) -> dict[str, Any]:
    run, settings = r.run, r.settings
    shared, own = state.lines[EVERYONE], {n: line for n, line in state.lines.items() if n}
    model = Exported(
        solver=settings.prompts.model,
        prompt=shared.best,
        round=shared.best_round,
        own_prompts={name: line.best for name, line in own.items()},
    )
    (run.folder / MODEL_FOLDER).write(PROMPT_FILE, model.prompt.encode())
    (run.folder / MODEL_FOLDER).save(BLUEPRINT_FILE, model)

    rounds = [Details(**each.details) for each in run.folder.manifests()]
    spent = spending_by_round(run.folder, 1)[len(rounds)]
    # The cache counts all that tests have ever bought as round 0's.
    account = Account.open(run.folder / CACHE_FOLDER / "tests", 0, spent.tokens_left(settings))
    at_sites = _test_at_sites(r, state, account.allowance)
    tutor, meter = Tutor(settings, run.backends, account), meter_of(settings)
    scores = _on_validation(run, rounds) | _on_test(run, state, tutor) | _of_sites(run, at_sites)
    tallies = [*(each.writing for each in rounds), *(each.used for each in at_sites.values())]
    used = total([*tallies, account.tally()])
    steps = Counter(step for each in rounds for own in each.steps.values() for step in own)
    budget = spent.exhausted(settings)
    return scores | {
        "model_round": shared.best_round,
        "steps": steps,
        "accepted_share": steps["accepted"] / steps.total() if steps else None,
        "prompt_tokens": tutor.solver.count_tokens(model.prompt),
        "surprisal": meter and meter.measure(model.prompt).model_dump(),
        "llm_requests": used.requests,
        "llm_input_tokens": used.input_tokens,
        "llm_output_tokens": used.output_tokens,
        "reply_faults": used.faults,
        "budget_spent": budget,
        "budget_spent_in_round": len(rounds) if budget else None,
        "money": None if settings.unpriced() else Spending.on_prompts(used).money(settings),
    }


def _on_validation(run: Run, rounds: Sequence[Details]) -> dict[str, Any]:
    """From the last round that any client scored. Test data, if there is any, replaces some."""
    last = next((each for each in reversed(rounds) if each.best_validation), Details())
    best, initial = last.best_validation, last.initial_validation
    return {
        "scored_on": "validation" if best else "nothing",
        "count": sum(seen for _, seen in best.values()),
        "accuracy": share_right(best.values()),
        "initial_accuracy": share_right(initial.values()),
        "last_accuracy": run.folder.manifests()[-1].accuracy,
        "accuracy_interval": None,
        "gain_interval": None,
        "validation_accuracy": share_right(best.values()),
        "initial_validation_accuracy": share_right(initial.values()),
        "by_client": best,
        "by_domain": {n: {"accuracy": r / seen, "count": seen} for n, (r, seen) in best.items()},
    }


def _on_test(run: Run, state: State, tutor: Tutor) -> dict[str, Any]:
    """Where clients train alone, a question counts as the mean over their prompts."""
    if run.data.test is None:
        return {}
    lines = [line for name, line in state.lines.items() if name] or [state.lines[EVERYONE]]
    prompts = [state.initial, *(text for line in lines for text in (line.best, line.latest))]
    questions = list(run.data.test.entries)
    right = _mark(tutor, prompts, questions)
    if not (count := right.shape[1]):
        return {}
    initial, best, last = right[0], right[1::2].mean(0), right[2::2].mean(0)
    by_task = defaultdict(list)
    for question, score in zip(questions, best, strict=False):
        by_task[question.domain].append(score)
    return {
        "scored_on": "test",
        "count": count,
        "accuracy": best.mean(),
        "initial_accuracy": initial.mean(),
        "last_accuracy": last.mean(),
        "accuracy_interval": wilson_interval(best.mean(), count),
        "gain_interval": paired_interval((best - initial).tolist()),
        "by_domain": {
            t: {"accuracy": fmean(s), "count": len(s)} for t, s in sorted(by_task.items())
        },
    }


def _test_at_sites(r: Round, state: State, tokens: int | None) -> dict[str, Validated]:
    sites = validation.testers(r)

    def request(r: Round, site: str, state: State) -> Candidates:
        return Candidates(prompts=state.candidates(site), allowance=tokens and tokens // len(sites))

    return dict(r.ask_each(TEST, sites, request, r.given(state)).result())


def _of_sites(run: Run, replies: dict[str, Validated]) -> dict[str, Any]:
    """Counts cannot pair the answers, so they give no interval for the gain."""
    if not (counts := {name: own for name, own in replies.items() if own.seen}):
        return {}
    validation.name_the_untested(run, counts)
    count = sum(own.seen for own in counts.values())
    initial, best, last = np.sum([own.right for own in counts.values()], axis=0) / count
    return {
        "scored_on": "test",
        "count": count,
        "accuracy": best,
        "initial_accuracy": initial,
        "last_accuracy": last,
        "accuracy_interval": wilson_interval(best, count),
        "by_domain": {
            n: {"accuracy": own.right[1] / own.seen, "count": own.seen} for n, own in counts.items()
        },
    }


def _mark(tutor: Tutor, prompts: Sequence[str], questions: Sequence[Entry]) -> Any:
    """By prompt and question. If the budget ends, all prompts have had the same questions."""
    marks: dict[str, list[bool]] = {prompt: [] for prompt in prompts}
    size = QUESTIONS_AT_ONCE if tutor.account.allowance is None else 4
    for start in range(0, len(questions), size):
        for prompt, own in marks.items():
            own += [each.right for each in tutor.solve_some(prompt, questions[start:][:size])]
        if tutor.account.out_of_tokens:
            break
    count = min(map(len, marks.values()))
    return np.array([marks[prompt][:count] for prompt in prompts], dtype=float)


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(round(share * count), count).proportion_ci(method="wilson")
    return float(low), float(high)


def paired_interval(gains: Sequence[float]) -> tuple[float, float] | None:
    if len(gains) < 2:
        return None
    reach = DEVIATIONS * stdev(gains) / math.sqrt(len(gains))
    return fmean(gains) - reach, fmean(gains) + reach
