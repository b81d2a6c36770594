"""One page for the site's security officer, from its policy and what operations declare."""

from collections import defaultdict
from textwrap import fill

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedfill.apps.site import consent
from fedfill.apps.site.policy import KNOWN_CAPTIONERS, KNOWN_CLIPS, Policy
from fedfill.apps.site.state import SiteState
from fedfill.engine.client import AnyOp, Reveals
from fedfill.engine.generation.private_styles import epsilon_spent
from fedfill.engine.method import declared_operations
from fedfill.engine.sums.table import in_the_clear
from fedfill.engine.transports.protocol import RunConfig
from fedfill.runs.privacy.accounting import epsilon_of
from fedfill.secure.primitives import identity_of
from fedfill.settings.privacy import PrivacySettings

WIDTH = 100
NEVER, IN_A_SUM, ALONE = "never", "only inside a secure sum", "readable by the coordinator"
USUAL_RUN = RunConfig(
    settings={},
    blueprint=None,
    secure=True,
    captioner=KNOWN_CAPTIONERS[0],
    scorer=KNOWN_CLIPS[0],
    language_model=None,
    attempts=1,
    outside_services=[],
)


def explain(name: str, policy: Policy, state: SiteState) -> str:
    privacy = policy.privacy.applied_to(PrivacySettings())
    routes: dict[Reveals, dict[str, set[str]]] = {what: defaultdict(set) for what in Reveals}
    for method, operations in declared_operations().items():
        for op in operations:
            for what in op.reveals:
                routes[what][_route(op, policy, privacy)].add(method)
    pages = Environment(loader=PackageLoader("fedfill.apps.site"), undefined=StrictUndefined)
    page = pages.get_template("explanation.txt").render(
        name=name,
        key=identity_of(state.key()),
        policy=policy,
        privacy=privacy,
        tells_loss=consent.limits(policy, privacy).scores and not privacy.weights_epsilon,
        spent=(epsilon_of(state.budget.steps(), privacy.delta), epsilon_spent(state.budget)),
        routes={what: own for what, own in routes.items() if own.keys() - {NEVER}},
        never=[what for what, own in routes.items() if own.keys() == {NEVER}],
    )
    lines = (
        fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        for line in page.splitlines()
        if line
    )
    return "\n".join(f"\n{line}" if line.isupper() else line for line in lines)


def _route(op: AnyOp, policy: Policy, privacy: PrivacySettings) -> str:
    """The least protected way in which any run could get the reply."""
    alone = not op.secure_only and _is_answered(op, policy, privacy, secure=False)
    if not alone and not _is_answered(op, policy, privacy, secure=True):
        return NEVER
    route = IN_A_SUM if op.summed and not alone else ALONE
    own = privacy.captions_epsilon if Reveals.CAPTIONS in op.reveals else privacy.weights_epsilon
    is_noised = (op.summed and op.summed.noised) or (op.keeps_epsilon and own)
    return f"{route}, with noise" if is_noised else route


def _is_answered(op: AnyOp, policy: Policy, privacy: PrivacySettings, secure: bool) -> bool:
    if policy.secure.required and not secure and Reveals.TEXT not in op.reveals:
        return False  # all other methods train weights, so the site would refuse the run
    if secure and in_the_clear([op]):
        return False
    limits = consent.limits(policy, privacy)
    if op.summed and op.summed.noised:
        scores = limits.noised_scores
    else:
        scores = limits.pooled_scores if secure and op.summed else limits.scores
    if op.only_scores and not scores:
        return False
    config = USUAL_RUN.model_copy(update={"secure": secure})
    return consent.objection(op, policy, config, privacy) is None
