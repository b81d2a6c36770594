"""Which language model sees the site's questions. Only the site chooses that."""

from fedfill.exchange.listener import RefusalError
from fedfill.federation.terms import Terms
from fedfill.settings.generation import PromptSettings
from fedfill.site.policy import KNOWN_SOLVERS, LanguageModelPolicy


def settings_for(policy: LanguageModelPolicy, terms: Terms) -> dict[str, object]:
    """The sections that a FedTextGrad client reads."""
    if terms.fedtextgrad is None:
        raise RefusalError("call", "Its terms lack the settings of FedTextGrad.")
    if not policy.send:
        raise RefusalError("policy", "language_model.send is false.")
    if unknown := set(terms.outside_services) - {host.lower() for host in policy.outside_services}:
        raise RefusalError(
            "policy",
            f"{', '.join(unknown)} would see this site's prompts. To allow that, list it under"
            " language_model.outside_services.",
        )
    if not policy.model and (policy.writer == "openai" or terms.solver not in KNOWN_SOLVERS):
        raise RefusalError("model", f"The run uses {terms.solver}. Set language_model.model.")
    own = policy.model_dump(include=set(PromptSettings.model_fields))
    critic = {"critic_model": policy.critic_model, "surprisal_model": None}
    return {
        "prompts": PromptSettings(
            **own | {"model": policy.model or terms.solver, "attempts": terms.attempts}
        ),
        "fedtextgrad": terms.fedtextgrad.model_copy(update=critic),
    }
