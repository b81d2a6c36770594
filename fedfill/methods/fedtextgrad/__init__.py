"""FedTextGrad ("Can Textual Gradient Work in Federated Learning?").

`method` holds the round, `client` and `steps` its two sides, and `tutor` the requests to the solver
and the critic. docs/fedtextgrad.md says where this departs from the paper and its code.
"""

from fedfill.methods.fedtextgrad.settings import FedTextGradSettings
from fedfill.settings import Settings
from fedfill.settings.declaration import Declaration, always, require_validation


def _check(settings: Settings) -> None:
    if settings.data.kind != "text":
        raise ValueError("data.kind: text and method: fedtextgrad need each other")
    if settings.prompts.writer == "template":
        raise ValueError("fedtextgrad needs a language model as prompts.writer")
    require_validation(settings, "fedtextgrad")


METHOD = Declaration(
    name="fedtextgrad",
    code="fedfill.methods.fedtextgrad.method:FedTextGrad",
    sections={"fedtextgrad": FedTextGradSettings},
    reads=always("fedtextgrad", "prompts", "budget", "server.max_count"),
    check=_check,
    compared_with=("textgrad-local", "textgrad-central"),
)
