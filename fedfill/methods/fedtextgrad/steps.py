"""The server's side of a FedTextGrad round."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fedfill.base import incidents
from fedfill.engine.generation.spending import spending_before
from fedfill.engine.round import Round
from fedfill.engine.screening import screen
from fedfill.methods.fedtextgrad.records import (
    EVERYONE,
    Candidates,
    Details,
    Line,
    Prompt,
    State,
    Trained,
    Validated,
    Version,
)
from fedfill.methods.fedtextgrad.surprisal import meter_of
from fedfill.methods.fedtextgrad.tutor import Tutor
from fedfill.runs.run_folder import CACHE_FOLDER, PROMPTS_FILE
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.language.account import Account, OutOfTokensError
from fedfill.synthesis.language.model import Usage

TEST_SHARE = 0.25  # of a budget, kept for scoring the prompts at the end


@dataclass(frozen=True)
class Merged:
    state: State
    details: Details
    used: dict[str, Usage]  # by party


def prompt_for(r: Round, client: str, state: State) -> Prompt:
    share = _share(r)  # half of it is for validation
    return Prompt(prompt=state.line_of(client).latest, allowance=share and share // 2)


def merge(r: Round, state: State, uploads: Mapping[str, Trained]) -> Merged:
    usable = screen(r, uploads, lambda upload: None if upload.count else "no questions")
    prompts = {name: uploads[name].prompt for name in usable}
    account = Account.open(r.run.folder / CACHE_FOLDER / "chat", r.number, _share(r))
    tutor, before = Tutor(r.settings, r.run.backends, account), state.lines[EVERYONE].latest
    details = Details(steps={name: uploads[name].steps for name in usable}, merging="nothing")
    latest = prompts  # by the owner of a line
    if prompts and tutor.settings.merge != "none":
        merged, details.merging = combine(tutor, list(prompts.values()))
        latest = {EVERYONE: merged or before}
        if not merged:
            incidents.report(f"The prompt stays as it was: {details.merging}.")
    after = latest.get(EVERYONE, before)
    details.prompt_tokens = tutor.solver.count_tokens(after)
    details.surprisal = meter.measure(after) if (meter := meter_of(r.settings)) else None
    r.files.save(PROMPTS_FILE, Version(before=before, uploads=prompts, after=after))
    lines = {n: state.line_of(n).model_copy(update={"latest": text}) for n, text in latest.items()}
    used = {name: each.used for name, each in uploads.items()} | {EVERYONE: account.tally()}
    return Merged(state.but(lines=state.lines | lines), details, used)


def combine(tutor: Tutor, prompts: Sequence[str]) -> tuple[str | None, str]:
    """The next prompt, if one could be made, and how it was or why not."""
    rule, joined = tutor.settings.merge, "\n".join(prompts)
    if rule in ("concatenate", "concatenate_until") and tutor.fits(joined):
        return joined, "concatenated"
    if rule == "concatenate":
        return None, "the concatenation was too long"
    if len(set(prompts)) == 1 and tutor.fits(prompts[0]):
        return prompts[0], "all were the same"
    try:
        summary = tutor.summarise(prompts, uniform=rule == "uid")
    except OutOfTokensError:
        return None, "the budget was spent"
    if summary is None:
        return None, "the critic gave no summary"
    return (summary, "summarised") if tutor.fits(summary) else (None, "the summary was too long")


def candidates_for(r: Round, client: str, merged: Merged) -> Candidates:
    return Candidates(prompts=merged.state.candidates(client), allowance=_share(r))


def keep_the_best(r: Round, merged: Merged, counts: Mapping[str, Validated]) -> State:
    """Of each line's candidates, by the counts of the clients that follow it."""
    state, details, lines = merged.state, merged.details, dict(merged.state.lines)
    for owner, line in state.lines.items():
        if not (judges := {n: c for n, c in counts.items() if c.seen and state.owner(n) == owner}):
            continue
        right = [sum(own.right[place] for own in judges.values()) for place in range(3)]
        winner = right.index(max(right))  # ties go to the older
        best, since = state.candidates(owner)[winner], (0, line.best_round, r.number)[winner]
        lines[owner] = Line(latest=line.latest, best=best, best_round=since)
        for name, own in judges.items():
            details.initial_validation[name] = own.right[0], own.seen
            details.best_validation[name] = own.right[winner], own.seen
            r.draft.validation[name] = own.right[2], own.seen
    details.writing = total((merged.used | {n: own.used for n, own in counts.items()}).values())
    details.writing.out_of_tokens |= any(each.out_of_tokens for each in merged.used.values())
    r.draft.note(details)
    return state.but(lines=lines)


def total(tallies: Iterable[Usage]) -> Usage:
    whole = Usage()
    for each in tallies:
        whole.faults = Counter(whole.faults) + Counter(each.faults)
        whole.requests += each.requests
        whole.input_tokens += each.input_tokens
        whole.output_tokens += each.output_tokens
        whole.out_of_tokens |= each.out_of_tokens
    return whole


def _share(r: Round) -> int | None:
    """The tokens that each client, and the server, may use in this round. They work at once."""
    whole, left = Spending().tokens_left(r.settings), spending_before(r).tokens_left(r.settings)
    if whole is None or left is None:
        return None
    return max(0, left - int(TEST_SHARE * whole)) // (len(r.present) + 1)
