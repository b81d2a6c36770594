"""What FedTextGrad's clients and server say to each other, and what the run folder keeps."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from fedfill.methods.fedtextgrad.tutor import with_rule
from fedfill.settings.prompt_learning import FedTextGradSettings, PromptText
from fedfill.storage.message import Message
from fedfill.synthesis.prompts.writing import WritingTally
from fedfill.synthesis.surprisal import Surprisal

TRAIN, VALIDATE = "train", "validate"
EVERYONE = ""  # in place of a client's name, for the prompt that all share

Step = Literal["accepted", "worse", "malformed", "too long", "quoted an example"]
Count = Annotated[int, Field(ge=0, le=10**9, strict=True)]


class Trained(BaseModel):
    prompt: PromptText
    count: Count
    steps: Annotated[list[Step], Field(max_length=1000)]
    used: WritingTally  # by this client in this round, so far


class Validated(BaseModel):
    right: tuple[Count, Count, Count]  # under the first prompt, the best so far, and the new one
    seen: Count
    used: WritingTally

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if max(self.right) > self.seen:
            raise ValueError("the counts are impossible")
        return self


class Line(BaseModel):
    """A prompt as it goes from round to round."""

    latest: str
    best: str  # on validation data
    best_round: int = 0


class State(BaseModel):
    initial: str
    lines: dict[str, Line]  # one for everyone, or where nothing is merged also each client's own

    @classmethod
    def first(cls, settings: FedTextGradSettings) -> Self:
        prompt = with_rule(settings.prompt, settings.format_rule)
        return cls(initial=prompt, lines={EVERYONE: Line(latest=prompt, best=prompt)})

    def line_of(self, client: str) -> Line:
        return self.lines.get(client, self.lines[EVERYONE])

    def to_message(self) -> Message:
        return Message(fields=self.model_dump())


class Version(BaseModel):
    """rounds/NNNN/prompts.json: all the text of a round. Manifests hold none."""

    format: Literal[1] = 1
    kind: Literal["system-prompt"] = "system-prompt"
    before: str
    uploads: dict[str, str]
    after: str


class Details(BaseModel):
    """FedTextGrad's part of a manifest."""

    steps: dict[str, list[Step]] = {}  # by client
    merging: str = ""  # what the server did
    prompt_tokens: int = 0
    surprisal: Surprisal | None = None
    initial_validation: dict[str, tuple[int, int]] = {}
    best_validation: dict[str, tuple[int, int]] = {}
    writing: WritingTally = WritingTally()


class Exported(BaseModel):
    """model/model.json. The text is also in prompt.txt beside it."""

    format: Literal[1] = 1
    kind: Literal["system-prompt"] = "system-prompt"
    solver: str
    prompt: str
    round: int
    own_prompts: dict[str, str] = {}  # by client, where nothing was merged
