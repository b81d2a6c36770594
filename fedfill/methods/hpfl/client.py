"""A client's part: making its plug-in, and trying selection on the samples that it holds back."""

from dataclasses import replace

from pydantic import BaseModel

from fedfill.federation.client import Client
from fedfill.methods.hpfl.choice import Choice, Rule, choose
from fedfill.methods.hpfl.issued import issue
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.plug_in import MARKER, Plugged, PlugIn, logits_of
from fedfill.methods.validation import Validated
from fedfill.storage.message import Message, as_part
from fedfill.training.classifier import Classifier
from fedfill.training.tally import Tally

PLUG, SELECT, QUERY, TRY = "plug", "select", "query", "try"
GLOBAL, OWN, CHOSEN = "global", "own", "chosen"


class Selected(BaseModel):
    choice: Choice | None


def plug(client: Client, request: Message) -> Message:
    settings, data = client.settings.hpfl, client.data.train
    declined = Message(fields=Plugged(count=0).model_dump())
    if not settings.enabled or not len(data):  # a site's policy may have turned it off
        return declined
    backbone = client.classifier.with_weights(request.part())
    plug_in = PlugIn.train(backbone, data, settings, client.private_seed("plug-in"))
    marker = plug_in.marker if client.simulated else issue(client, backbone, data)
    return replace(plug_in, marker=marker).to_message() if marker else declined


def select(client: Client, request: Message) -> Message:
    """The request has some of the store's markers. Only a name and a score go back."""
    backbone, data = client.classifier.with_weights(request.part()), client.data.validation
    if client.simulated and len(data):
        features = backbone.features(data.pixels)
    elif noised := _noised(
        client, backbone
    ):  # distances to crafted markers locate what they measure
        features = noised.rows
    else:
        return Message(fields=Selected(choice=None).model_dump())
    rows, noises = request.part(MARKER), request.fields["noise"]
    markers = ((name, Marker(rows[name], noises[name])) for name in rows)
    (choice,) = choose([features], markers, Rule.model_validate(request.fields["rule"]))
    return Message(fields=Selected(choice=choice).model_dump())


def query(client: Client, request: Message) -> Message:
    """For the server to choose from."""
    noised = _noised(client, client.classifier.with_weights(request.part()))
    return Message(as_part(MARKER, {"rows": noised.rows})) if noised else Message()


def _noised(client: Client, backbone: Classifier) -> Marker | None:
    """The features of the samples that it holds back."""
    settings, data = client.settings.hpfl, client.data.validation
    if not settings.enabled or not len(data):
        return None
    if not client.simulated:
        return issue(client, backbone, data)
    features = backbone.features(data.pixels)
    return Marker.of(features, settings.noise, settings.marker_rows, client.private_seed("query"))


def try_heads(client: Client, request: Message) -> Message:
    if not client.settings.hpfl.enabled or not len(client.data.validation):
        return Message(fields=Validated(tallies={}).model_dump())
    backbone, data = client.classifier.with_weights(request.part()), client.data.validation
    features, classes = backbone.features(data.pixels), len(backbone.blueprint.classes)
    tallies = {}
    for name in (GLOBAL, OWN, CHOSEN):
        logits = logits_of(request.part(name) or backbone.linear_head(), features)
        tallies[name] = Tally.of(logits.argmax(1).numpy(), data.labels, classes)
    return Message(fields=Validated(tallies=tallies).model_dump())
