"""A client's side of FedTextGrad. Questions, replies and feedback stay here."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from fedfill.data.entry import Entry
from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.validation import require_few
from fedfill.methods.fedtextgrad.quoting import is_phrase, quotes
from fedfill.methods.fedtextgrad.records import Candidates, Prompt, Step, Trained, Validated
from fedfill.methods.fedtextgrad.settings import FedTextGradSettings
from fedfill.methods.fedtextgrad.tutor import Tutor
from fedfill.modalities.question.questions import question_of
from fedfill.runs.run_folder import CACHE_FOLDER
from fedfill.synthesis.language.account import Account, OutOfTokensError


def train(client: Client, request: Prompt) -> Trained:
    tutor, data = _tutor(client, request.allowance), client.data
    received = prompt = request.prompt
    entries = [*data.train.entries, *data.validation.entries]
    private = [*map(question_of, entries), *(e.label for e in entries if is_phrase(e.label))]
    steps: list[Step] = []
    with suppress(OutOfTokensError):
        for batch in _batches(client):
            prompt, outcome = step(tutor, prompt, batch, private, received)
            steps.append(outcome)
    return Trained(prompt=prompt, count=len(data.train), steps=steps, used=tutor.account.tally())


def step(
    tutor: Tutor, prompt: str, batch: Sequence[Entry], private: Sequence[str], received: str
) -> tuple[str, Step]:
    """The prompt to go on with. One that quotes an example never becomes it, so cannot leave."""
    attempts = tutor.solve(prompt, batch)
    if (candidate := tutor.rewrite(prompt, attempts)) is None:
        return prompt, "malformed"
    if not tutor.fits(candidate):
        return prompt, "too long"
    if quotes(candidate, private, received):
        return prompt, "quoted an example"
    before = sum(each.right for each in attempts)
    after = sum(each.right for each in tutor.solve(candidate, batch))
    strict = tutor.settings.acceptance == "strict"
    kept = (after > before or after == len(batch)) if strict else after >= before
    return (candidate, "accepted") if kept else (prompt, "worse")


def validate(client: Client, request: Candidates) -> Validated:
    """The cache has the older two prompts' replies."""
    tutor = _tutor(client, request.allowance)
    return _score(client, tutor, request.prompts, list(client.data.validation.entries))


def score_test_part(client: Client, request: Candidates) -> Validated:
    account = Account.open(client.state / CACHE_FOLDER / "tests", 0, request.allowance)
    tutor = Tutor(client.settings, client.backends, account, client.limits.critic_model)
    return _score(client, tutor, request.prompts, list(client.test.entries) if client.test else [])


TRAIN = ClientOp("train", train, Prompt, Trained, (Reveals.TEXT,))
VALIDATE = ClientOp("validate", validate, Candidates, Validated, (Reveals.SCORES,))
TEST = ClientOp("test", score_test_part, Candidates, Validated, (Reveals.SCORES,))


def _score(client: Client, tutor: Tutor, prompts: list[str], questions: list[Entry]) -> Validated:
    """All three prompts count on the same questions."""
    require_few(len(prompts))
    attempts = [tutor.solve_some(prompt, questions) for prompt in prompts]
    if (seen := min(map(len, attempts))) < client.limits.least_count:  # the allowance may be small
        seen = 0
    initial, best, latest = (sum(each.right for each in own[:seen]) for own in attempts)
    return Validated(right=(initial, best, latest), seen=seen, used=tutor.account.tally())


def _batches(client: Client) -> Iterator[list[Entry]]:
    """Shuffled passes over the training questions."""
    settings, entries = client.settings.section(FedTextGradSettings), client.data.train.entries
    random = np.random.default_rng(client.seed("batches"))
    size = max(settings.batch_size, client.limits.least_count)  # one rewrite may be all that leaves
    waiting: list[Entry] = []
    for _ in range(settings.steps if len(entries) else 0):
        if len(waiting) < size:
            waiting = list(random.permutation(entries))
        yield waiting[:size]
        del waiting[:size]


def _tutor(client: Client, allowance: int | None) -> Tutor:
    account = Account.open(client.state / CACHE_FOLDER, client.round, allowance)
    return Tutor(client.settings, client.backends, account, client.limits.critic_model)
