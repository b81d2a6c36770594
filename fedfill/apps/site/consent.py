"""What a site's policy says of a run's operations, by what each declares that it reveals."""

from collections.abc import Iterable

from fedfill.apps.site.policy import KNOWN_CAPTIONERS, KNOWN_CLIPS, KNOWN_SOLVERS, Policy
from fedfill.engine.client import AnyOp, Limits, Reveals
from fedfill.engine.payload import Payload
from fedfill.engine.sums.table import is_hidden
from fedfill.engine.transports.protocol import SILENCES, RunConfig, Silence
from fedfill.settings import Settings
from fedfill.settings.privacy import PrivacySettings
from fedfill.storage.mailbox.listener import RefusalError

PLAIN = (
    "The coordinator would see this site's own update. To allow that, set secure.required to false."
)


def declined_replies(
    operations: Iterable[AnyOp], policy: Policy, config: RunConfig, settings: Settings
) -> dict[str, Payload]:
    """By name, what the site says in place of each operation that it forbids.

    If one of those has no such reply, the site answers no call of the run.
    """
    replies = {}
    for op in operations:
        if (
            Reveals.WEIGHTS in op.reveals
            and policy.secure.required
            and not (config.secure and op.summed)
        ):
            raise RefusalError("plain", PLAIN)
        if why := objection(op, policy, config, settings.privacy):
            if op.declined is None:
                raise RefusalError("policy", why)
            replies[op.name] = op.declined
        elif Reveals.TEXT in op.reveals:
            _require_language_model(policy, config.language_model)
    return replies


def limits(policy: Policy, privacy: PrivacySettings) -> Limits:
    given = policy.privacy.validation_counts
    exact = not privacy.protects if given is None else given
    return Limits(
        least_count=policy.least_count,
        scores=exact and policy.secure.own_score,
        pooled_scores=exact,
        noised_scores=given is not False,
        draws=policy.markers.draws,
        least_noise=policy.markers.least_noise,
        critic_model=policy.language_model.critic_model,
    )


def reason_for_silence(
    whole: Policy, config: RunConfig, privacy: PrivacySettings
) -> Silence | None:
    policy = whole.captions
    if not policy.send:
        return "policy"
    if _unlisted(config, policy.outside_services):
        return "consent"
    if not config.captioner:
        return "captioner"
    if privacy.captions_epsilon:
        return None if whole.privacy.scorer or config.scorer in KNOWN_CLIPS else "captioner"
    if privacy.protects:
        return "epsilon"
    return None if policy.model or config.captioner in KNOWN_CAPTIONERS else "captioner"


def objection(op: AnyOp, policy: Policy, config: RunConfig, privacy: PrivacySettings) -> str | None:
    """The privacy is already as strict as the policy makes it."""
    told = op.reveals
    if privacy.protects and op.escapes_epsilon:
        return f"{op.name} cannot keep to an ε for its {op.escapes_epsilon[0]}."
    if Reveals.CAPTIONS in told and (silence := reason_for_silence(policy, config, privacy)):
        return f"It sends no captions: {SILENCES[silence]}."
    if Reveals.FEATURES in told and not policy.markers.send:
        return "To let features leave this site, set markers.send to true."
    if Reveals.SUMS in told and not policy.sums.send and not is_hidden(op, config.secure):
        return "To let sums of features leave this site, set sums.send to true."
    if Reveals.TEXT not in told:
        return None
    if not policy.language_model.send:
        return "To let prompts leave this site, set language_model.send to true."
    if unknown := _unlisted(config, policy.language_model.outside_services):
        return (
            f"{', '.join(unknown)} would see this site's prompts. To allow that, list it under"
            " language_model.outside_services."
        )
    return None


def _require_language_model(policy: Policy, wish: str | None) -> None:
    """Only the site chooses the model that sees its questions."""
    own = policy.language_model
    if not own.model and (own.writer == "openai" or wish not in KNOWN_SOLVERS):
        raise RefusalError("model", f"The run uses {wish}. Set language_model.model.")


def _unlisted(config: RunConfig, allowed: tuple[str, ...]) -> list[str]:
    return sorted(set(config.outside_services) - {host.lower() for host in allowed})
