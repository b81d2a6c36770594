"""The coordinator's steps, once the backbone is trained."""

import hashlib
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from fedfill import incidents
from fedfill.data.holdings import Holdings
from fedfill.federation.round import SHARED, Mail, Round
from fedfill.federation.stopping import best_round
from fedfill.methods import validation
from fedfill.methods.export import save_backbone
from fedfill.methods.global_state import GlobalState
from fedfill.methods.hpfl import client
from fedfill.methods.hpfl.choice import Choice
from fedfill.methods.hpfl.client import CHOSEN, GLOBAL, OWN
from fedfill.methods.hpfl.figures import Figures, Row
from fedfill.methods.hpfl.plug_in import HEAD, MARKER, PlugIn, marker_fault
from fedfill.methods.hpfl.store import PlugInStore
from fedfill.methods.hpfl.study import Study
from fedfill.pool.versions import checkpoint
from fedfill.settings.hpfl import TRAINING
from fedfill.storage.message import Message, as_part
from fedfill.storage.run_folder import MODEL_FOLDER
from fedfill.storage.slugs import slug
from fedfill.training.aggregation import find_fault
from fedfill.training.tally import Tally

BACKBONE = f"{SHARED}backbone"
MARKERS_AT_ONCE = 50


class Roster(BaseModel):
    holdings: dict[str, Holdings]
    due: dict[str, str]  # the clients whose plug-in is missing or out of date, and its digest


def offer_backbone(at: Round) -> str:
    run = at.run
    state = GlobalState.from_message(Message.from_bytes(checkpoint(run.folder, best_round(run))))
    save_backbone(run, run.classifier.with_weights(state.served))
    at.publish("backbone", Message(state.served))
    holdings, listed = run.folder.holdings() | run.transport.news(), _store(at).index.plug_ins
    settings, due = run.settings.hpfl.model_dump_json(include=TRAINING), {}
    for name in run.transport.present():
        digest = hashlib.sha256((settings + holdings[name].model_dump_json()).encode()).hexdigest()
        if name not in listed or listed[name].made_from != digest[:16]:
            due[name] = digest[:16]
    return at.save("roster", Roster(holdings=holdings, due=due))


def ask_for_plug_ins(at: Round, clients: Sequence[str], roster_key: str) -> Mail:
    due = at.load(roster_key, Roster).due
    return at.call(client.PLUG, {name: BACKBONE for name in clients if name in due})


def stock(at: Round, roster_key: str, replies: Mail) -> None:
    with at.step("stock"):
        store, settings, due = _store(at), at.run.settings.hpfl, at.load(roster_key, Roster).due
        global_head = store.head(None)
        for name, key in sorted(replies.items()):
            reply = at.read(key)
            fault = None if reply.fields["count"] else "it has no data, or its policy forbids it"
            fault = fault or find_fault(reply.part(HEAD), global_head)
            if fault := fault or marker_fault(reply, global_head, settings.marker_rows):
                incidents.report(f"{name} gave no usable plug-in: {fault[:200]}.")
            else:
                store.put(name, PlugIn.from_message(reply), due[name])
        store.publish(settings)


def select(at: Round, clients: Sequence[str]) -> Mail:
    """For each client that holds samples back, the key of the choice for them."""
    store = _store(at)
    at_clients = at.run.settings.hpfl.selection == "client"
    choices = (_select_at_clients if at_clients else _select_at_server)(at, store, clients)
    return {name: at.save(f"choices/{slug(name)}", choice) for name, choice in choices.items()}


def try_out(at: Round, choices: Mail) -> Mail:
    """Each client gets its own head and the chosen one, and counts what they get right."""
    store, requests = _store(at), {}
    for name, key in choices.items():
        own = name if name in store.index.plug_ins else None
        heads = as_part(OWN, store.head(own)) | as_part(
            CHOSEN, store.head(at.load(key, Choice).plug_in)
        )
        requests[name] = at.post(f"heads/{slug(name)}", Message(store.backbone.weights() | heads))
    return at.call(client.TRY, requests)


def score(at: Round, roster_key: str, choices: Mail, replies: Mail) -> Figures:
    with at.step("score plug-ins"):
        run, store = at.run, _store(at)
        figures = Figures(version=store.index.version, count=len(store.in_use()))
        tallies = validation.collect(at, replies, [GLOBAL, OWN, CHOSEN])
        if chosen := {name: at.load(choices[name], Choice).plug_in for name in tallies[CHOSEN]}:
            accuracy = {head: Tally.total(tallies[head].values()).accuracy for head in tallies}
            figures.validation = Row(
                batches=len(chosen),
                gfl_gm=accuracy[GLOBAL],
                pfl_pm=accuracy[OWN],
                gfl_pm=accuracy[CHOSEN],
                selection_accuracy=fmean(store.stands_for(n) == each for n, each in chosen.items()),
                fallback=fmean(each is None for each in chosen.values()),
            )
        if run.data.test is not None and store.in_use():
            holdings = at.load(roster_key, Roster).holdings
            study = Study(store, run.data.test, holdings, at.seed("study"))
            figures.test, figures.conditions = study.headline(), study.conditions(run.data.clients)
        return figures


def _select_at_clients(at: Round, store: PlugInStore, clients: Sequence[str]) -> dict[str, Choice]:
    """The markers go out a few at a time, so that no machine holds them all."""
    names, best = store.in_use(), dict[str, Choice]()
    for start in range(0, len(names), MARKERS_AT_ONCE):
        markers = {name: store.read(name).marker for name in names[start:][:MARKERS_AT_ONCE]}
        rows = as_part(MARKER, {name: marker.rows for name, marker in markers.items()})
        noises = {name: marker.noise for name, marker in markers.items()}
        fields = {"rule": store.index.rule.model_dump(), "noise": noises}
        key = at.post(
            f"markers/{slug(clients[0])}", Message(store.backbone.weights() | rows, fields)
        )
        for name, reply in at.call(client.SELECT, dict.fromkeys(clients, key)).items():
            choice = client.Selected.model_validate(at.read(reply).fields).choice
            if choice and choice.nearest in markers:
                best[name] = min(best.get(name, choice), choice, key=Choice.rank)
    return best


def _select_at_server(at: Round, store: PlugInStore, clients: Sequence[str]) -> dict[str, Choice]:
    choices, most_rows = {}, at.run.settings.hpfl.marker_rows
    for name, key in at.call(client.QUERY, dict.fromkeys(clients, BACKBONE)).items():
        usable = not marker_fault(reply := at.read(key), store.head(None), most_rows)
        if usable and (choice := store.choose(reply.part(MARKER)["rows"])):
            choices[name] = choice
    return choices


def _store(at: Round) -> PlugInStore:
    backbone = at.run.classifier.with_weights(at.read(BACKBONE).tensors)
    return PlugInStore(at.run.folder / MODEL_FOLDER, backbone)
