"""The settings of FedTextGrad."""

from typing import Annotated, Literal

from pydantic import Field

from fedfill.settings.section import (
    Count,
    Role,
    Section,
    Text,
)

MAX_PROMPT_CHARACTERS = 100_000

PromptText = Annotated[str, Field(min_length=1, max_length=MAX_PROMPT_CHARACTERS)]


class FedTextGradSettings(Section):
    prompt: PromptText = "You will answer a reasoning question. Think step by step."
    """The first system prompt, without its format rule."""
    format_rule: PromptText = "End with a line of the form 'Answer: VALUE'."
    """Stands last in the first prompt, and in every summary."""
    critic_model: Annotated[Text | None, Role.LOCAL] = None
    """The critic and judge, on the same back end as the solver. Without it, `prompts.model`."""
    scoring: Literal["exact", "judge"] = "exact"
    """With `judge`, the critic says whether an answer is right."""
    steps: Annotated[int, Field(ge=0, le=1000, strict=True)] = 3
    """Rewrites that a client tries in a round (E)."""
    batch_size: Annotated[int, Field(ge=1, le=100, strict=True)] = 3
    """Questions behind each rewrite (B)."""
    acceptance: Literal["no_worse", "strict"] = "no_worse"
    """`strict` keeps a rewrite only if it does better, or gets the whole batch right."""
    merge: Literal["concatenate", "summarise", "uid", "concatenate_until", "none"] = "summarise"
    """How the clients' prompts become one. With `none`, each goes on from its own."""
    max_prompt_tokens: Count = 4000
    """Longest prompt to adopt."""
    answer_tokens: Count = 2000
    """Longest reply of the solver."""
    critic_tokens: Count = 2000
    """Longest reply of the critic."""
    small_critic: bool = False
    """Hand a `transformers` critic the first words of each reply, and take one line from it."""
    surprisal_model: Annotated[Text | None, Role.LOCAL] = None
    """A causal language model, such as `openai-community/gpt2-xl`, to measure each prompt with."""
