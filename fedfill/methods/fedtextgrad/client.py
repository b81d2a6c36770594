"""A client's side of FedTextGrad. Questions, replies and feedback stay here."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from fedfill.data.entry import Entry
from fedfill.data.questions import question_of
from fedfill.federation.client import Client
from fedfill.methods.fedtextgrad.quoting import is_phrase, quotes
from fedfill.methods.fedtextgrad.records import Step, Trained, Validated
from fedfill.methods.fedtextgrad.tutor import Tutor
from fedfill.methods.validation import require_few
from fedfill.storage.message import Message
from fedfill.storage.run_folder import CACHE_FOLDER
from fedfill.synthesis.chat import Account, OutOfTokensError


def train(client: Client, request: Message) -> Message:
    tutor, data = _tutor(client, request), client.data
    received = prompt = str(request.fields["prompt"])
    entries = [*data.train.entries, *data.validation.entries]
    private = [*map(question_of, entries), *(e.label for e in entries if is_phrase(e.label))]
    steps: list[Step] = []
    with suppress(OutOfTokensError):
        for batch in _batches(client):
            prompt, outcome = step(tutor, prompt, batch, private, received)
            steps.append(outcome)
    reply = Trained(prompt=prompt, count=len(data.train), steps=steps, used=tutor.account.tally())
    return Message(fields=reply.model_dump())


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
    strict = tutor.settings.fedtextgrad.acceptance == "strict"
    kept = (after > before or after == len(batch)) if strict else after >= before
    return (candidate, "accepted") if kept else (prompt, "worse")


def validate(client: Client, request: Message) -> Message:
    """The cache has the older two prompts' replies."""
    return _score(client, _tutor(client, request), request, list(client.data.validation.entries))


def score_test_part(client: Client, request: Message) -> Message:
    account = Account.open(client.state / CACHE_FOLDER / "tests", 0, request.fields["allowance"])
    tutor = Tutor(client.settings, client.backends, account)
    return _score(client, tutor, request, list(client.test.entries) if client.test else [])


def _score(client: Client, tutor: Tutor, request: Message, questions: list[Entry]) -> Message:
    """All three prompts count on the same questions."""
    require_few(len(request.fields["prompts"]))
    attempts = [tutor.solve_some(prompt, questions) for prompt in request.fields["prompts"]]
    if (seen := min(map(len, attempts))) < client.limits.least_count:  # the allowance may be small
        seen = 0
    initial, best, latest = (sum(each.right for each in own[:seen]) for own in attempts)
    reply = Validated(right=(initial, best, latest), seen=seen, used=tutor.account.tally())
    return Message(fields=reply.model_dump())


def _batches(client: Client) -> Iterator[list[Entry]]:
    """Shuffled passes over the training questions."""
    settings, entries = client.settings.fedtextgrad, client.data.train.entries
    random, size = np.random.default_rng(client.seed("batches")), settings.batch_size
    waiting: list[Entry] = []
    for _ in range(settings.steps if len(entries) else 0):
        if len(waiting) < size:
            waiting = list(random.permutation(entries))
        yield waiting[:size]
        del waiting[:size]


def _tutor(client: Client, request: Message) -> Tutor:
    account = Account.open(client.state / CACHE_FOLDER, client.round, request.fields["allowance"])
    return Tutor(client.settings, client.backends, account)
