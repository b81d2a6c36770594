"""What FedTextGrad's clients and server say to each other, and what the run folder keeps."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from fedfill.engine.payload import Count, Counted, Payload
from fedfill.methods.fedtextgrad.settings import FedTextGradSettings, PromptText
from fedfill.methods.fedtextgrad.surprisal import Surprisal
from fedfill.methods.fedtextgrad.tutor import with_rule
from fedfill.synthesis.language.model import Usage

EVERYONE = ""  # in place of a client's name, for the prompt that all share

Step = Literal["accepted", "worse", "malformed", "too long", "quoted an example"]


class Prompt(Payload):
    prompt: str
    allowance: int | None  # of tokens


class Candidates(Payload):
    prompts: Annotated[list[str], Field(min_length=3)]  # the first, the best so far, the latest
    allowance: int | None


class Trained(Counted):
    prompt: PromptText
    steps: Annotated[list[Step], Field(max_length=1000)]
    used: Usage  # by this client in this round, so far


class Validated(Payload):
    right: tuple[Count, Count, Count]  # under each of the candidates
    seen: Count
    used: Usage

    def scored(self) -> int:
        return self.seen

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


class State(Payload):
    initial: str
    lines: dict[str, Line]  # one for everyone, or where nothing is merged also each client's own

    @classmethod
    def first(cls, settings: FedTextGradSettings) -> Self:
        prompt = with_rule(settings.prompt, settings.format_rule)
        return cls(initial=prompt, lines={EVERYONE: Line(latest=prompt, best=prompt)})

    def owner(self, client: str) -> str:
        """Of the line that it follows."""
        return client if client in self.lines else EVERYONE

    def line_of(self, client: str) -> Line:
        return self.lines[self.owner(client)]

    def candidates(self, client: str) -> list[str]:
        return [self.initial, self.line_of(client).best, self.line_of(client).latest]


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
    writing: Usage = Usage()


class Exported(BaseModel):
    """model/model.json. The text is also in prompt.txt beside it."""

    format: Literal[1] = 1
    kind: Literal["system-prompt"] = "system-prompt"
    solver: str
    prompt: str
    round: int
    own_prompts: dict[str, str] = {}  # by client, where nothing was merged
