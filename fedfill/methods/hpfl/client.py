"""A client's part: making its plug-in, and trying selection on the samples that it holds back."""

from fedfill.engine.client import Client, ClientOp, Reveals
from fedfill.engine.payload import Payload, Tensors
from fedfill.engine.validation import Scores
from fedfill.methods.hpfl.choice import Choice, Rule, choose
from fedfill.methods.hpfl.issued import issue
from fedfill.methods.hpfl.markers import Marker
from fedfill.methods.hpfl.plug_in import ROWS, PlugIn, logits_of
from fedfill.methods.hpfl.settings import HpflSettings
from fedfill.training.classifier import Classifier

GLOBAL, OWN, CHOSEN = "global", "own", "chosen"
NO_PLUG_IN = PlugIn(count=0)


class Backbone(Payload):
    weights: Tensors


class Markers(Backbone):
    """Some of the store's, by their plug-ins' names."""

    marker: Tensors
    noise: dict[str, float]
    rule: Rule


class Selected(Payload):
    choice: Choice | None = None


class Query(Payload):
    marker: Tensors = {}


class Heads(Backbone):
    own: Tensors = {}
    chosen: Tensors = {}


def plug(client: Client, request: Backbone) -> PlugIn:
    if not len(data := client.data.train):
        return NO_PLUG_IN
    backbone = client.classifier.with_weights(request.weights)
    settings = client.settings.section(HpflSettings)
    plug_in = PlugIn.train(backbone, data, settings, client.private_seed("plug-in"))
    if client.simulated:
        return plug_in
    marker = issue(client, backbone, data)
    return PlugIn.of(plug_in.head, marker, plug_in.count) if marker else NO_PLUG_IN


def select(client: Client, request: Markers) -> Selected:
    """Only a name and a score go back."""
    backbone, data = client.classifier.with_weights(request.weights), client.data.validation
    if client.simulated and len(data):
        features = backbone.features(data.pixels)
    elif noised := _noised(client, backbone):
        features = noised.rows  # distances to crafted markers would locate the clean ones
    else:
        return Selected()
    markers = ((name, Marker(rows, request.noise[name])) for name, rows in request.marker.items())
    (choice,) = choose([features], markers, request.rule)
    return Selected(choice=choice)


def query(client: Client, request: Backbone) -> Query:
    """For the server to choose from."""
    noised = _noised(client, client.classifier.with_weights(request.weights))
    return Query(marker={ROWS: noised.rows} if noised else {})


def try_heads(client: Client, request: Heads) -> Scores:
    if not len(data := client.data.validation):
        return Scores()
    backbone = client.classifier.with_weights(request.weights)
    features, plain = backbone.features(data.pixels), backbone.linear_head()
    heads = {GLOBAL: plain, OWN: request.own or plain, CHOSEN: request.chosen or plain}
    count = backbone.objective.count
    return Scores(tallies={n: count(logits_of(h, features), data.labels) for n, h in heads.items()})


PLUG = ClientOp(
    "plug", plug, Backbone, PlugIn, (Reveals.WEIGHTS, Reveals.FEATURES), declined=NO_PLUG_IN
)
SELECT = ClientOp("select", select, Markers, Selected, (Reveals.FEATURES,), declined=Selected())
QUERY = ClientOp("query", query, Backbone, Query, (Reveals.FEATURES,), declined=Query())
# The coordinator chooses the heads, so their counts tell of the features that they are given.
TRY = ClientOp(
    "try", try_heads, Heads, Scores, (Reveals.SCORES, Reveals.FEATURES), declined=Scores()
)


def _noised(client: Client, backbone: Classifier) -> Marker | None:
    """The features of the samples that it holds back."""
    if not len(data := client.data.validation):
        return None
    if not client.simulated:
        return issue(client, backbone, data)
    settings, features = client.settings.section(HpflSettings), backbone.features(data.pixels)
    return Marker.of(features, settings.noise, settings.marker_rows, client.private_seed("query"))
