"""Whether the site's policy lets a run have captions."""

from fedfill.federation.terms import Silence, Terms
from fedfill.site.policy import KNOWN_CAPTIONERS, KNOWN_CLIPS, Policy


def reason_for_silence(whole: Policy, terms: Terms) -> Silence | None:
    policy = whole.captions
    if not policy.send:
        return "policy"
    if set(terms.outside_services) - {host.lower() for host in policy.outside_services}:
        return "consent"
    privacy = whole.privacy.applied_to(terms.privacy)
    if privacy.captions_epsilon:
        return None if whole.privacy.scorer or terms.scorer in KNOWN_CLIPS else "captioner"
    if privacy.protects:
        return "epsilon"
    if policy.model is None and terms.captioner and terms.captioner.model not in KNOWN_CAPTIONERS:
        return "captioner"
    return None
