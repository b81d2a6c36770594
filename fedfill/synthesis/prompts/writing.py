"""Ask a writer for prompts, check each one, ask again, and only then fall back on the template."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import BaseModel

from fedfill.settings.schema import PromptSettings
from fedfill.synthesis.cache import Cache
from fedfill.synthesis.naming import ClassFinder

MAX_PROMPT_CHARACTERS = 2000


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


class Answer(BaseModel):
    """A faulty reply keeps its fault and its cost, but none of its text."""

    texts: list[str] = []
    given: str = ""
    fault: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0


class PromptWriter(Protocol):
    batch_size: int
    concurrency: int

    def shown(self, caption: str) -> str:
        """The caption as this writer puts it to its model."""
        ...

    def ask(self, brief: Brief) -> list[Question]: ...

    def answer(self, questions: Sequence[Question]) -> list[Answer]: ...


class WritingTally(BaseModel):
    by_model: int = 0
    by_template: int = 0
    faults: dict[str, int] = {}
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class PromptDesk:
    writer: PromptWriter | None
    settings: PromptSettings
    finder: ClassFinder
    cache: Cache[Answer]
    banned: Callable[[str], bool] = lambda text: False

    def write(
        self, labels: Sequence[str], count: int, captions: Sequence[Caption], seed: int, number: int
    ) -> tuple[list[Prompt], WritingTally]:
        """`count` prompts for each label. Only a ban on the template can leave fewer."""
        written: dict[str, list[Prompt]] = {label: [] for label in labels}
        faults: Counter[str] = Counter()
        shown = {c.text: self.writer.shown(c.text) for c in captions} if self.writer else {}
        texts = sorted(set(shown.values()))
        subject = self.finder.classes.subject
        for attempt in range(self.settings.attempts):
            briefs = [
                Brief(label, subject(label), texts, count - len(done), attempt, seed, number)
                for label, done in written.items()
                if len(done) < count
            ]
            for question, answer in self._consult(briefs):
                seen = [caption for caption in captions if shown[caption.text] in question.captions]
                written[question.label] += self._accept(question, answer, seen, faults)

        by_model = sum(map(len, written.values()))
        for label, done in written.items():
            text = self.settings.template.replace("{subject}", subject(label))
            if not self.banned(text):
                done += [Prompt(label=label, text=text, author="template")] * (count - len(done))
        bought = self.cache.bought_this_round()
        return [prompt for done in written.values() for prompt in done], WritingTally(
            by_model=by_model,
            by_template=sum(map(len, written.values())) - by_model,
            faults=faults,
            requests=len(bought),
            input_tokens=sum(answer.input_tokens for answer in bought),
            output_tokens=sum(answer.output_tokens for answer in bought),
        )

    def _consult(self, briefs: Sequence[Brief]) -> list[tuple[Question, Answer]]:
        if (writer := self.writer) is None:
            return []
        questions = [question for brief in briefs for question in writer.ask(brief)]
        answers = self.cache.fetch(
            questions, writer.answer, writer.batch_size, writer.concurrency, "Writing prompts"
        )
        return list(zip(questions, answers, strict=True))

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
