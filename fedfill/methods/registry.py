"""The values that the `method` setting can take, as the spine sees them."""

from typing import Any

from fedfill.federation import inbox
from fedfill.federation.run import Method, Run, Workshop
from fedfill.federation.terms import NoFields
from fedfill.methods import fedavg, stacking, validation
from fedfill.methods.export import export_model
from fedfill.methods.fedmgp import client as mgp_client
from fedfill.methods.fedmgp import export as mgp_export
from fedfill.methods.fedmgp import records as mgp
from fedfill.methods.fedtextgrad import client as text_client
from fedfill.methods.fedtextgrad import export as text_export
from fedfill.methods.fedtextgrad import records as text
from fedfill.methods.fedtextgrad import steps as text_steps
from fedfill.methods.generation.captions import Summary, summarise
from fedfill.methods.generation.totals import totals
from fedfill.methods.global_state import GlobalState
from fedfill.methods.hpfl import client as hpfl
from fedfill.methods.hpfl.plug_in import Plugged
from fedfill.model_files import revision
from fedfill.own_code import digest_of_code
from fedfill.privacy.descent import require_private_layers
from fedfill.settings import Settings
from fedfill.storage.message import Message


def _prepare(run: Workshop) -> dict[str, str]:
    """Load every model now, so that a missing one stops the run before round 1."""
    settings, backends, flick = run.settings, run.backends, run.settings.method == "flick"
    if settings.hpfl.enabled:
        run.classifier.linear_head()
    if settings.privacy.weights_epsilon:
        require_private_layers(run.classifier)
    code = settings.model.code
    digests = {"model's code": digest_of_code("model.code", code)} if code else {}
    if not settings.generates:
        return digests
    if settings.writes:
        _ = backends.writer  # first, as a missing key is the quickest fault to find
    generator = backends.generator.origin.revision
    if flick and settings.flick.retrieve:
        _ = backends.embedder
    if settings.wants_captions and not settings.sites.exchange:
        _ = backends.scorer if settings.privacy.captions_epsilon else backends.captioner
    return digests | {"generator": generator or ""}


def _export(run: Run, checkpoint: Message) -> dict[str, Any]:
    return export_model(run, checkpoint) | (totals(run) if run.settings.generates else {})


def _unread(settings: Settings) -> set[str]:
    read = {
        "fedmgp": settings.method == "fedmgp",
        "fedtextgrad": settings.method == "fedtextgrad",
        "prompts budget": settings.generates or settings.method == "fedtextgrad",
        "audio": settings.data.kind == "audio",
        "tuning": settings.tuning.enabled,
        "flick embedder": settings.method == "flick",
        "warm_start rehearsal": settings.warm_start.enabled,
        "captioner captions generator speech": settings.generates,
    }
    return {section for sections in read if not read[sections] for section in sections.split()}


# Flick, the warm start and HPFL add steps to federated averaging, and share all else.
CLASSIFICATION = Method(
    operations={
        "train": fedavg.train,
        "summarise": summarise,
        "receive": inbox.receive,
        hpfl.PLUG: hpfl.plug,
        hpfl.SELECT: hpfl.select,
        hpfl.QUERY: hpfl.query,
        hpfl.TRY: hpfl.try_heads,
        **dict.fromkeys(validation.OCCASIONS, validation.validate),
        validation.TEST: validation.score_test_part,
    },
    replies={
        "train": fedavg.Trained,
        "summarise": Summary,
        "receive": NoFields,
        hpfl.PLUG: Plugged,
        hpfl.SELECT: hpfl.Selected,
        hpfl.QUERY: NoFields,
        hpfl.TRY: validation.Validated,
        **dict.fromkeys((*validation.OCCASIONS, validation.TEST), validation.Validated),
    },
    prepare=_prepare,
    initial_state=lambda run: GlobalState(run.classifier.weights()).to_message(),
    export=_export,
    unread=_unread,
    together={fedavg.train: stacking.train_together},
    stacks=stacking.stacks,
)
FEDMGP = Method(
    operations={
        mgp.TRAIN: mgp_client.train,
        mgp.ADOPT: mgp_client.adopt,
        mgp.EXAMINE: mgp_client.examine,
        validation.TEST: mgp_client.score_test_part,
    },
    replies={
        mgp.TRAIN: mgp.Trained,
        mgp.ADOPT: mgp.Examined,
        mgp.EXAMINE: mgp.Examined,
        validation.TEST: validation.Validated,
    },
    prepare=lambda run: {"CLIP model": revision(run.settings.fedmgp.model, "config.json")},
    initial_state=lambda run: mgp.State(run.classifier.weights()).to_message(),
    export=mgp_export.export,
    unread=_unread,
)
FEDTEXTGRAD = Method(
    operations={
        text.TRAIN: text_client.train,
        text.VALIDATE: text_client.validate,
        validation.TEST: text_client.score_test_part,
    },
    replies={
        text.TRAIN: text.Trained,
        text.VALIDATE: text.Validated,
        validation.TEST: text.Validated,
    },
    prepare=text_steps.prepare,
    initial_state=lambda run: text.State.first(run.settings.fedtextgrad).to_message(),
    export=text_export.export,
    unread=_unread,
    spent=text_steps.spent,
)
METHODS = {
    "fedavg": CLASSIFICATION,
    "flick": CLASSIFICATION,
    "fedmgp": FEDMGP,
    "fedtextgrad": FEDTEXTGRAD,
}
