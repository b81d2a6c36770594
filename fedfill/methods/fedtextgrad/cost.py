"""The most that a simulation can use, if every reply is as long as it may be and none is cached."""

from fedfill.data.dataset import Samples
from fedfill.engine.forecast import Ceiling
from fedfill.methods.fedtextgrad.settings import FedTextGradSettings
from fedfill.modalities.question.questions import question_of
from fedfill.modalities.run_data import RunData
from fedfill.settings import Settings
from fedfill.synthesis.budget import Spending
from fedfill.synthesis.prompts.writing import overhead


def ceiling(settings: Settings, data: RunData[Samples]) -> Ceiling:
    own = settings.section(FedTextGradSettings)
    tries, rounds = settings.prompts.attempts, settings.rounds
    parts = [part for each in data.clients.values() for part in (each.train, each.validation)]
    entries = [entry for part in (*parts, *filter(None, [data.test])) for entry in part.entries]
    question = max(len((question_of(entry) + entry.label).encode()) for entry in entries)
    cohort = min(settings.clients.per_round, len(data.clients))
    steps, prompt, critic = rounds * cohort * own.steps, own.max_prompt_tokens, own.critic_tokens
    lines = len(data.clients) if own.merge == "none" else 1
    held_back = sum(len(each.validation) for each in data.clients.values())
    answers = 2 * steps * own.batch_size + (rounds + 1) * held_back
    answers += (1 + 2 * lines) * len(data.test or ())
    talk = question + own.answer_tokens
    kinds = [  # how many requests, and the tokens of each
        (answers, prompt + talk),
        (answers * (own.scoring == "judge"), talk),
        (2 * steps * own.batch_size, prompt + talk + 2 * critic),
        (steps * tries, prompt + own.batch_size * (talk + critic) + critic),
        (rounds * tries, cohort * prompt + critic),
    ]
    tokens = sum(count * (overhead(settings.prompts) + each) for count, each in kinds)
    if (budget := Spending().tokens_left(settings)) is not None:
        tokens = min(tokens, budget)
    money = None if settings.unpriced() else Spending(tokens=tokens).money(settings)
    return Ceiling(0, 0, sum(count for count, _ in kinds), tokens, money)
