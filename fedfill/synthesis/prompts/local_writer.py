"""Prompts from a small local chat model.

A model of a few hundred million weights cannot follow the instruction that a large one gets, and
when asked to swap a caption's subject it often keeps the old one. So it gets one caption at a time
with the old subject masked, two worked examples, and the new subject as the start of its answer. It
writes the style and the setting.
"""

import numpy as np

from fedfill.base.seeds import derive_seed
from fedfill.settings.generation import PromptSettings
from fedfill.synthesis.language.model import Chat, LanguageModel
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.writing import Brief, Question

INSTRUCTIONS = "Rewrite the caption for the new subject. Keep its style and colours."
EXAMPLES = (
    ("a faded green thing on a grey wall", "letter m", "faded green, on a grey wall"),
    ("a watercolour of a brown thing in a meadow", "bus", "a brown watercolour, in a meadow"),
)
MASK = "thing"
NO_CAPTION = "a photograph in daylight"


class LocalWriter:
    batch_size = 25

    def __init__(self, model: LanguageModel, settings: PromptSettings, finder: ClassFinder) -> None:
        self.model, self._settings, self._finder = model, settings, finder

    def shown(self, caption: str) -> str:
        return self._finder.mask(caption, MASK)

    def ask(self, brief: Brief) -> list[Question]:
        order = derive_seed(brief.seed, brief.round, brief.label, brief.attempt, "captions")
        captions = np.random.default_rng(order).permutation(brief.captions or [NO_CAPTION]).tolist()
        questions = []
        for slot in range(brief.count):
            repeat, index = divmod(slot, len(captions))
            # The round is no part of this seed, so a caption that comes again is not paid for.
            seed = derive_seed(brief.seed, captions[index], brief.label, brief.attempt, repeat)
            questions.append(
                Question(
                    model=self._settings.model,
                    label=brief.label,
                    subject=brief.subject,
                    captions=[captions[index]],
                    count=1,
                    seed=seed if brief.attempt or repeat else None,
                )
            )
        return questions

    def chat(self, question: Question) -> Chat:
        turns = [("system", INSTRUCTIONS)]
        for caption, subject, style in EXAMPLES:
            turns += [
                ("user", f"{caption}\nSubject: {subject}"),
                ("assistant", f"{subject}, {style}"),
            ]
        turns.append(("user", f"{question.captions[0]}\nSubject: {question.subject}"))
        temperature = 0 if question.seed is None else self._settings.temperature
        start = f"{question.subject},"
        return Chat(turns, self._settings.max_tokens, temperature, question.seed or 0, start)

    def prompts_in(self, text: str) -> list[str]:
        return [text]
