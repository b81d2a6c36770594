"""What a round keeps of its prompts and of the samples drawn from them."""

from typing import Literal

from pydantic import BaseModel

from fedfill.runs.pool.samples import SampleKey
from fedfill.runs.run_folder import RunFolder
from fedfill.synthesis.language.model import Usage
from fedfill.synthesis.prompts.writing import Caption, Prompt


class Script(BaseModel):
    """rounds/NNNN/prompts.json: all the text of a round. Manifests hold none."""

    format: Literal[1] = 1
    captions: list[Caption]
    prompts: list[Prompt]  # a purge leaves those that it erases in place, without their text
    tally: Usage


class Supply(BaseModel):
    """The image for each prompt: reused, newly drawn, or None where neither could be had."""

    by_prompt: list[SampleKey | None] = []
    faults: dict[str, int] = {}
    ordered: dict[str, int] = {}  # from the generator, by class, since the run began

    def drawn(self, number: int) -> list[SampleKey]:
        return [key for key in self.by_prompt if key and key.round == number]

    def reused(self, number: int) -> list[SampleKey]:
        return [key for key in self.by_prompt if key and key.round < number]


class Generated(BaseModel):
    """Generation's part of a manifest."""

    writing: Usage = Usage()
    supply: Supply = Supply()

    @classmethod
    def of(cls, folder: RunFolder, number: int) -> "Generated":
        return cls.model_validate(folder.manifest(number).details if number else {})


def ordered_until(folder: RunFolder, number: int) -> dict[str, int]:
    """By class. A round that draws nothing has no count of its own."""
    counts = (Generated.of(folder, n).supply.ordered for n in range(number, 0, -1))
    return next(filter(None, counts), {})
