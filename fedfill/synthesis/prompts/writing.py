"""Ask a writer for prompts, check each one, ask again, and only then fall back on the template."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from operator import not_
from typing import Literal, Protocol

from pydantic import BaseModel, Field

from fedfill.settings.generation import PromptSettings
from fedfill.synthesis.cache import Cache
from fedfill.synthesis.language.model import CUT, THINKING_TOKENS, Chat, LanguageModel, Usage
from fedfill.synthesis.naming import ClassFinder, without_stray_words

MAX_PROMPT_CHARACTERS = 2000
CAPTION_BYTES = 240  # of each, that a language model is shown
REQUEST_TOKENS = 400  # a generous allowance for what a request holds besides its question


class Caption(BaseModel):
    client: str
    text: str


class Prompt(BaseModel):
    label: str
    text: str
    author: Literal["model", "template"]
    model: str | None = None
    given: str = ""  # the start that the model was handed; the rest of `text` is its own
    captions: list[Caption] = []  # those that the model saw


@dataclass(frozen=True)
class Brief:
    """What is still wanted for one class."""

    label: str
    subject: str
    captions: Sequence[str]
    count: int
    attempt: int
    cuts: int  # earlier replies that ran into the token limit
    whole: int  # the count at the first attempt
    seed: int
    round: int


class Question(BaseModel):
    """One request to a language model, and its key in the cache."""

    model: str
    label: str
    subject: str
    captions: list[str]
    count: int
    seed: int | None  # None asks for the likeliest answer
    # After a cut, fewer and shorter prompts get the tokens of so many. No other key has it.
    room: int = Field(0, exclude_if=not_)


class Answer(BaseModel):
    """A faulty reply keeps its fault and its cost, but none of its text."""

    texts: list[str] = []
    given: str = ""
    fault: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0


class PromptWriter(Protocol):
    model: LanguageModel
    batch_size: int

    def shown(self, caption: str) -> str:
        """The caption as this writer puts it to its model."""
        ...

    def ask(self, brief: Brief) -> list[Question]: ...

    def chat(self, question: Question) -> Chat: ...

    def prompts_in(self, text: str) -> list[str]:
        """A reply of the wrong shape is a ValueError."""
        ...


def overhead(settings: PromptSettings) -> int:
    """The most tokens that a request takes, besides its question and its reply."""
    return REQUEST_TOKENS + (THINKING_TOKENS if settings.writer == "openai" else 0)


def answers_of(writer: PromptWriter, questions: Sequence[Question]) -> list[Answer]:
    chats, answers = list(map(writer.chat, questions)), []
    for chat, reply in zip(chats, writer.model.reply(chats), strict=True):
        answer = Answer(given=chat.start, **reply.model_dump(exclude={"text"}))
        try:
            texts = [] if reply.fault else writer.prompts_in(reply.text.removeprefix(chat.start))
        except ValueError:
            texts, answer.fault = [], "wrong shape"
        answer.texts = [" ".join(f"{chat.start} {text}".split()) for text in texts]
        answers.append(answer)
    return answers


def defused(caption: str) -> str:
    """Plain words of bounded length: no chat marks, no JSON, and no way to run up the bill."""
    words = without_stray_words(re.sub(r"[^\w\s,.'-]", " ", caption))
    return words.encode()[:CAPTION_BYTES].decode(errors="ignore")


@dataclass(frozen=True)
class Prompting:
    writer: PromptWriter | None
    settings: PromptSettings
    finder: ClassFinder
    cache: Cache[Answer]
    banned: Callable[[str], bool] = lambda text: False
    max_tokens: int | None = None  # for this round
    echo: bool = False  # captions, with a new subject, stand in before the template does

    def write(
        self, labels: Sequence[str], count: int, captions: Sequence[Caption], seed: int, number: int
    ) -> tuple[list[Prompt], Usage]:
        """`count` prompts for each label. Only the budget or a ban on the template leaves fewer."""
        written: dict[str, list[Prompt]] = {label: [] for label in labels}
        faults: Counter[str] = Counter()
        cuts: Counter[str] = Counter()
        shown = (
            {c.text: self.writer.shown(defused(c.text)) for c in captions} if self.writer else {}
        )
        texts = sorted(set(shown.values()))
        subject, out_of_tokens = self.finder.classes.subject, False
        brief = partial(Brief, whole=count, seed=seed, round=number)
        for attempt in range(self.settings.attempts):
            briefs = [
                brief(label, subject(label), texts, count - len(done), attempt, cuts[label])
                for label, done in written.items()
                if len(done) < count
            ]
            questions = [q for each in briefs for q in self.writer.ask(each)] if self.writer else []
            answers = self._consult(questions)
            for question, answer in zip(questions, answers, strict=False):
                seen = [caption for caption in captions if shown[caption.text] in question.captions]
                written[question.label] += self._accept(question, answer, seen, faults)
                cuts[question.label] += answer.fault == CUT
            if out_of_tokens := len(answers) < len(questions):
                break

        by_model = sum(map(len, written.values()))
        for label, done in written.items():
            if self.echo:
                done += islice(cycle(self._echoes(label, captions)), count - len(done))
            text = self.settings.template.replace("{subject}", subject(label))
            if not self.banned(text) and not out_of_tokens:
                done += [Prompt(label=label, text=text, author="template")] * (count - len(done))
        bought = self.cache.bought_this_round()
        return [prompt for done in written.values() for prompt in done], Usage(
            by_model=by_model,
            by_template=sum(map(len, written.values())) - by_model,
            faults=faults,
            requests=len(bought),
            input_tokens=sum(answer.input_tokens for answer in bought),
            output_tokens=sum(answer.output_tokens for answer in bought),
            out_of_tokens=out_of_tokens,
        )

    def _echoes(self, label: str, captions: Sequence[Caption]) -> list[Prompt]:
        prompts = []
        for caption in captions:
            text = self.finder.resubject(without_stray_words(caption.text), label)
            if not self._fault(text, label):
                prompts.append(
                    Prompt(label=label, text=text, author="template", captions=[caption])
                )
        return prompts

    def _consult(self, questions: Sequence[Question]) -> list[Answer]:
        """The answers to as many of the first questions as the budget allows."""
        answers: list[Answer] = []
        while (writer := self.writer) and (some := self._affordable(questions[len(answers) :])):
            buy, threads = partial(answers_of, writer), writer.model.concurrency
            answers += self.cache.fetch(some, buy, writer.batch_size, threads, "Writing prompts")
        return answers

    def _affordable(self, questions: Sequence[Question]) -> Sequence[Question]:
        """A request's cost is known only afterwards, so each is reckoned at its worst."""
        if self.max_tokens is None:
            return questions
        spent = sum(a.input_tokens + a.output_tokens for a in self.cache.bought_this_round())
        for position, question in enumerate(questions):
            if not self.cache.has(question):
                text = " ".join([question.subject, *question.captions]).encode()
                reply = (question.room or question.count) * self.settings.max_tokens
                spent += overhead(self.settings) + len(text) + reply
                if spent > self.max_tokens:
                    return questions[:position]
        return questions

    def _accept(
        self, question: Question, answer: Answer, seen: list[Caption], faults: Counter[str]
    ) -> list[Prompt]:
        if answer.fault:
            faults[answer.fault] += 1
        elif len(answer.texts) < question.count:
            faults["too few prompts"] += 1
        prompts = []
        for text in answer.texts[: question.count]:
            if fault := self._fault(text, question.label):
                faults[fault] += 1
                continue
            prompts.append(
                Prompt(
                    label=question.label,
                    text=text,
                    author="model",
                    model=question.model,
                    given=answer.given,
                    captions=seen,
                )
            )
        return prompts

    def _fault(self, text: str, label: str) -> str | None:
        if len(text) > MAX_PROMPT_CHARACTERS:
            return "too long"
        return "banned" if self.banned(text) else self.finder.fault(text, label)
