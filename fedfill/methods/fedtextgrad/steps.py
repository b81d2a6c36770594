"""The server's side of a FedTextGrad round."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from fedfill import incidents
from fedfill.errors import InputError
from fedfill.federation.round import Mail, Outcome, Round
from fedfill.federation.run import Run, Workshop
from fedfill.methods.fedtextgrad import records
from fedfill.methods.fedtextgrad.records import EVERYONE, Details, Line, State, Trained, Validated
from fedfill.methods.fedtextgrad.tutor import Tutor, fits
from fedfill.methods.generation.spending import spending_before, spending_by_round
from fedfill.methods.screening import screen_by
from fedfill.storage.message import Message
from fedfill.storage.records import PoolChange, share_right
from fedfill.storage.run_folder import CACHE_FOLDER, CHECKPOINT_FILE, PROMPTS_FILE
from fedfill.storage.slugs import slug
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.chat import Account, OutOfTokensError
from fedfill.synthesis.prompts.writing import WritingTally

TEST_SHARE = 0.25  # of a budget, kept for scoring the prompts at the end


class Merged(BaseModel):
    state: State
    outcome: Outcome
    details: Details
    used: dict[str, WritingTally]  # by party


def prepare(run: Workshop) -> dict[str, str]:
    backends, own = run.backends, run.settings.fedtextgrad
    _ = backends.solver, backends.critic, backends.surprisal
    if not fits(State.first(own).initial, backends.solver, own):
        raise InputError(
            "fedtextgrad.prompt is over fedtextgrad.max_prompt_tokens, or with answer_tokens too"
            f" long for {backends.solver.name}."
        )
    return {}


def spent(run: Run) -> bool:
    course = spending_by_round(run.folder, 1)
    return bool(course and course[len(course)].exhausted(run.settings))


def ask_to_train(at: Round, clients: list[str]) -> Mail:
    state, share = _state(at), _share(at)
    fields = {"allowance": share and share // 2}  # the rest is for validation
    requests = {
        name: at.post(f"prompt/{slug(name)}", Message({}, fields | {"prompt": line.latest}))
        for name, line in zip(clients, map(state.line_of, clients), strict=True)
    }
    return at.call(records.TRAIN, requests)


def merge(at: Round, uploads: Mail) -> str:
    with at.step("merge"):
        run, state = at.run, _state(at)
        sent = {name: Trained(**at.read(key).fields) for name, key in uploads.items()}
        usable, excluded = screen_by(
            at, uploads, lambda upload: None if upload.fields["count"] else "no questions"
        )
        prompts = {name: sent[name].prompt for name in usable}
        account = Account.open(run.folder / CACHE_FOLDER / "chat", at.number, _share(at))
        before = after = state.lines[EVERYONE].latest
        details = Details(steps={name: sent[name].steps for name in usable}, merging="nothing")
        if run.settings.fedtextgrad.merge == "none":
            for name, prompt in prompts.items():
                state.lines[name] = state.line_of(name).model_copy(update={"latest": prompt})
        elif prompts:
            tutor = Tutor(run.settings, run.backends, account)
            merged, details.merging = combine(tutor, list(prompts.values()))
            state.lines[EVERYONE].latest = after = merged or before
            if not merged:
                incidents.report(f"The prompt stays as it was: {details.merging}.")
        details.prompt_tokens = run.backends.solver.count_tokens(after)
        details.surprisal = meter.measure(after) if (meter := run.backends.surprisal) else None
        at.files.save(PROMPTS_FILE, records.Version(before=before, uploads=prompts, after=after))
        outcome = Outcome(excluded=excluded, skipped=not usable, accuracy=None)
        used = {name: each.used for name, each in sent.items()} | {EVERYONE: account.tally()}
        return at.save("merged", Merged(state=state, outcome=outcome, details=details, used=used))


def combine(tutor: Tutor, prompts: Sequence[str]) -> tuple[str | None, str]:
    """The next prompt, if one could be made, and how it was or why not."""
    rule, joined = tutor.settings.fedtextgrad.merge, "\n".join(prompts)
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


def ask_to_validate(at: Round, clients: list[str], merged_key: str) -> Mail:
    state, requests = at.load(merged_key, Merged).state, {}
    for name in clients:
        prompts = [state.initial, state.line_of(name).best, state.line_of(name).latest]
        request = Message({}, {"prompts": prompts, "allowance": _share(at)})
        requests[name] = at.post(f"candidates/{slug(name)}", request)
    return at.call(records.VALIDATE, requests)


def commit(at: Round, merged_key: str, replies: Mail) -> None:
    merged = at.load(merged_key, Merged)
    state, outcome, details = merged.state, merged.outcome, merged.details
    counts = {name: Validated(**at.read(key).fields) for name, key in sorted(replies.items())}
    for owner, line in state.lines.items():
        judges = {n: c for n, c in counts.items() if c.seen and state.line_of(n) is line}
        winner = _keep_the_best(state, owner, judges.values(), at.number)
        for name, own in judges.items():
            details.initial_validation[name] = own.right[0], own.seen
            details.best_validation[name] = own.right[winner], own.seen
            outcome.validation[name] = own.right[2], own.seen
    outcome.accuracy = share_right(outcome.validation.values())
    details.writing = total((merged.used | {n: own.used for n, own in counts.items()}).values())
    details.writing.out_of_tokens |= any(each.out_of_tokens for each in merged.used.values())
    state.to_message().write(at.files, CHECKPOINT_FILE)
    at.commit(outcome, PoolChange(), details.model_dump())


def total(tallies: Iterable[WritingTally]) -> WritingTally:
    whole = WritingTally()
    for each in tallies:
        whole.faults = Counter(whole.faults) + Counter(each.faults)
        whole.requests += each.requests
        whole.input_tokens += each.input_tokens
        whole.output_tokens += each.output_tokens
        whole.out_of_tokens |= each.out_of_tokens
    return whole


def _keep_the_best(state: State, owner: str, counts: Iterable[Validated], number: int) -> int:
    """Returns its place among the first, the best and the latest prompt. Ties go to the older."""
    line, rows = state.lines[owner], [each.right for each in counts]
    if not rows:
        return 1
    winner = max(range(3), key=lambda place: sum(row[place] for row in rows))
    best, since = ((state.initial, 0), (line.best, line.best_round), (line.latest, number))[winner]
    state.lines[owner] = Line(latest=line.latest, best=best, best_round=since)
    return winner


def _state(at: Round) -> State:
    return State(**at.previous_state().fields)


def _share(at: Round) -> int | None:
    """The tokens that each client, and the server, may use in this round. They work at once."""
    settings = at.run.settings
    whole, left = Spending().tokens_left(settings), spending_before(at).tokens_left(settings)
    if whole is None or left is None:
        return None
    return max(0, left - int(TEST_SHARE * whole)) // (at.opening().present + 1)
