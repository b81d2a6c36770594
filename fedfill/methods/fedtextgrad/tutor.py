"""All that FedTextGrad asks of its two language models."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fedfill.data.entry import Entry
from fedfill.methods.fedtextgrad import answers
from fedfill.methods.fedtextgrad.settings import MAX_PROMPT_CHARACTERS, FedTextGradSettings
from fedfill.modalities.question.questions import question_of
from fedfill.settings import Settings
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.language.account import Account, Ask, OutOfTokensError
from fedfill.synthesis.language.model import CUT, LanguageModel, Reply

OPENING, CLOSING = "<prompt>", "</prompt>"
CRITIC_SETTING = "fedtextgrad.critic_model"

CRITIC = "You give short, concrete feedback on the work of an assistant."
WRITER = f"You write system prompts for an assistant. Put yours between {OPENING} and {CLOSING}."
JUDGE = "You mark answers. Reply with the one word yes or no."
JUDGING = """\
Question: {question}

Correct answer: {target}

Reply: {reply}

Does the reply arrive at the correct answer?"""
ON_THE_REPLY = """\
Reply: {reply}

The correct answer is {target}, so this reply is {verdict}. Say how the reply should change."""
ON_THE_PROMPT = """\
{conversation}

Feedback on the reply: {feedback}

Say how the system prompt should change so that replies improve. Do not rewrite it."""
REWRITING = """\
{lessons}

The system prompt was:
{prompt}

Write a better one, from the feedback above. It must suit any question of this kind, so it must \
not mention these questions or their answers."""
MERGING = """\
{prompts}

Merge these system prompts into one. Keep all of their information, and put the rule on the \
format of the answer last.{density}"""
BREVITY = " Write at most {words} words."
UNIFORM_DENSITY = (
    " Give it uniform information density: spread the information evenly through the text, so that"
    " no part is crowded and none is empty."
)

# Left to itself, a model of a few hundred million weights only repeats the conversation.
START_ON_THE_REPLY = "To be correct, such a reply has to"
START_ON_THE_PROMPT = "The system prompt should remind the assistant that it must"
START_OF_A_PROMPT = f"{OPENING} You will be asked a question. Always"


@dataclass(frozen=True)
class Attempt:
    question: Entry
    reply: str
    right: bool


class Tutor:
    def __init__(
        self, settings: Settings, backends: Backends, account: Account, critic: str | None = None
    ) -> None:
        self.settings, self._tries = (
            settings.section(FedTextGradSettings),
            settings.prompts.attempts,
        )
        self.solver, self._critic = language_models(settings, backends, critic)
        self.account = account

    def solve(self, prompt: str, questions: Sequence[Entry]) -> list[Attempt]:
        if len(attempts := self.solve_some(prompt, questions)) < len(questions):
            raise OutOfTokensError
        return attempts

    def solve_some(self, prompt: str, questions: Sequence[Entry]) -> list[Attempt]:
        """As many of the first questions as the allowance covers."""
        solver, own = self.solver, self.settings
        asks = [
            Ask(model=solver.name, system=prompt, user=text, max_tokens=own.answer_tokens)
            for text in map(question_of, questions)
        ]
        pairs = list(zip(questions, self.account.ask_some(solver, asks), strict=False))
        verdicts = self._judged(pairs) if own.scoring == "judge" else map(_matched, pairs)
        return [Attempt(q, r.text, right) for (q, r), right in zip(pairs, verdicts, strict=False)]

    def rewrite(self, prompt: str, attempts: Sequence[Attempt]) -> str | None:
        """Two criticisms for each attempt, the second being its textual gradient, then one edit."""
        requests = [
            ON_THE_REPLY.format(
                reply=a.reply, target=a.question.label, verdict="right" if a.right else "wrong"
            )
            for a in attempts
        ]
        on_replies = self._criticise(requests, START_ON_THE_REPLY)
        talks = [f"Question: {question_of(a.question)}\n\nReply: {a.reply}" for a in attempts]
        requests = [
            ON_THE_PROMPT.format(conversation=f"System prompt: {prompt}\n\n{talk}", feedback=text)
            for talk, text in zip(talks, on_replies, strict=True)
        ]
        gradients = self._criticise(requests, START_ON_THE_PROMPT)
        lessons = "\n\n".join(
            f"{talk}\n\nFeedback on the system prompt: {gradient}"
            for talk, gradient in zip(talks, gradients, strict=True)
        )
        return self._write(REWRITING.format(lessons=lessons, prompt=prompt))

    def summarise(self, prompts: Sequence[str], uniform: bool) -> str | None:
        listed = "\n\n".join(f"System prompt {n}:\n{text}" for n, text in enumerate(prompts, 1))
        return self._write(MERGING.format(prompts=listed, density=UNIFORM_DENSITY * uniform))

    def fits(self, prompt: str) -> bool:
        return fits(prompt, self.solver, self.settings)

    def _judged(self, pairs: Sequence[tuple[Entry, Reply]]) -> list[bool]:
        texts = (
            JUDGING.format(question=question_of(q), target=q.label, reply=r.text) for q, r in pairs
        )
        asks = [self._ask(JUDGE, text).model_copy(update={"max_tokens": 8}) for text in texts]
        verdicts = self.account.ask_some(self._critic, asks)
        return [
            bool(reply.text and re.match(r"\W*yes\b", verdict.text, re.IGNORECASE))
            for (_, reply), verdict in zip(pairs, verdicts, strict=False)
        ]

    def _criticise(self, requests: Sequence[str], start: str) -> list[str]:
        asks = [self._ask(CRITIC, request, start) for request in requests]
        return [reply.text for reply in self.account.ask(self._critic, asks)]

    def _write(self, request: str) -> str | None:
        """None if no try gave a whole prompt after the opening marker."""
        words, limit = self.settings.critic_tokens // 2, ""
        for attempt in range(self._tries):
            ask = self._ask(WRITER, request + limit, START_OF_A_PROMPT).model_copy(
                update={"attempt": attempt}
            )
            (reply,) = self.account.ask(self._critic, [ask])
            whole = not reply.fault or (reply.fault == CUT and CLOSING in reply.text)
            head, closed, _ = reply.text.rpartition(CLOSING)
            _, opened, text = (head if closed else reply.text).rpartition(OPENING)
            if whole and opened and text.strip():
                return with_rule(text, self.settings.format_rule)
            if reply.fault == CUT and not self.settings.small_critic:  # which heeds no limit
                limit = BREVITY.format(words=(words := max(1, words // 2)))
        return None

    def _ask(self, system: str, user: str, start: str = "") -> Ask:
        return Ask(
            model=self._critic.name,
            system=system,
            user=user,
            max_tokens=self.settings.critic_tokens,
            start=start if self.settings.small_critic else "",
        )


def language_models(
    settings: Settings, backends: Backends, critic: str | None = None
) -> tuple[LanguageModel, LanguageModel]:
    """The solver and the critic. A site is told of no critic, and may name its own."""
    solver = settings.prompts.model
    critic = critic or settings.section(FedTextGradSettings).critic_model or solver
    return backends.language_model(solver), backends.language_model(critic, CRITIC_SETTING)


def fits(prompt: str, solver: LanguageModel, settings: FedTextGradSettings) -> bool:
    most = settings.max_prompt_tokens
    if solver.context:  # the other half of what the reply leaves is for the question
        most = min(most, (solver.context - settings.answer_tokens) // 2)
    return len(prompt) <= MAX_PROMPT_CHARACTERS and solver.count_tokens(prompt) <= most


def with_rule(prompt: str, rule: str) -> str:
    """The format rule stands once, last, and on a line of its own."""
    return f"{prompt.replace(rule, '').strip()}\n{rule}".strip()


def _matched(pair: tuple[Entry, Reply]) -> bool:
    """The last number of a reply that was cut short is only part of its working."""
    question, reply = pair
    text = reply.text.rpartition("\n")[0] if reply.fault == CUT else reply.text
    if reply.fault and not answers.answer_line(text):
        return False
    return answers.matches(text, question.label)
