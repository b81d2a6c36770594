"""A run's numbers as far as the site's policy allows them, with this machine's own names."""

from typing import Any

from fedfill.exchange.listener import RefusalError
from fedfill.federation.terms import Terms
from fedfill.settings.data import DataSettings
from fedfill.settings.generation import PromptSettings, ScorerSettings
from fedfill.settings.schema import Settings
from fedfill.site.captions import reason_for_silence
from fedfill.site.policy import KNOWN_SOLVERS, LanguageModelPolicy, Policy

TAKEN_AS_GIVEN = {"method", "seed", "threads", "training", "tuning", "warm_start", "fedmgp"}


def settings_for(terms: Terms, policy: Policy, source: str) -> Settings:
    given = terms.model_dump(include=TAKEN_AS_GIVEN)
    sections: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    privacy, hpfl = policy.privacy.applied_to(terms.privacy), policy.markers.applied_to(terms.hpfl)
    if privacy.protects:  # so whatever no ε is charged for stays here
        if terms.method not in ("fedavg", "flick"):
            raise RefusalError("policy", f"{terms.method} cannot keep to an ε for its prompts.")
        hpfl = hpfl.model_copy(update={"enabled": False})
    if terms.scorer and terms.captioner and not reason_for_silence(policy, terms):
        sections["scorer"] = ScorerSettings(model=policy.privacy.scorer or terms.scorer)
    else:  # the site has no captioner for this run either, so it sends nothing
        privacy = privacy.model_copy(update={"captions_epsilon": None})
    if terms.blueprint is None:
        sections |= _language_model(policy.language_model, policy.least_count, terms)
    data = DataSettings(train=source, kind="image" if terms.blueprint else "text")
    return Settings(**sections, privacy=privacy, hpfl=hpfl, data=data)


def _language_model(
    policy: LanguageModelPolicy, least_count: int, terms: Terms
) -> dict[str, object]:
    """Only the site chooses the model that sees its questions."""
    if terms.fedtextgrad is None:
        raise RefusalError("call", "Its terms lack the settings of FedTextGrad.")
    if not policy.send:
        raise RefusalError(
            "policy", "To let prompts leave this site, set language_model.send to true."
        )
    if unknown := set(terms.outside_services) - {host.lower() for host in policy.outside_services}:
        raise RefusalError(
            "policy",
            f"{', '.join(unknown)} would see this site's prompts. To allow that, list it under"
            " language_model.outside_services.",
        )
    if not policy.model and (policy.writer == "openai" or terms.solver not in KNOWN_SOLVERS):
        raise RefusalError("model", f"The run uses {terms.solver}. Set language_model.model.")
    own = policy.model_dump(include=set(PromptSettings.model_fields))
    changes = {
        "critic_model": policy.critic_model,
        "surprisal_model": None,
        # A prompt may be one batch's rewrite alone.
        "batch_size": max(terms.fedtextgrad.batch_size, least_count),
    }
    return {
        "prompts": PromptSettings(
            **own | {"model": policy.model or terms.solver, "attempts": terms.attempts}
        ),
        "fedtextgrad": terms.fedtextgrad.model_dump() | changes,
    }
