"""The coordinator's steps, once the backbone is trained."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean

from fedfill.base import incidents
from fedfill.data.holdings import Holdings
from fedfill.engine.graph import Handle
from fedfill.engine.round import Round, named
from fedfill.engine.spool import Replies
from fedfill.engine.validation import Scores, by_model
from fedfill.methods.hpfl.choice import Choice
from fedfill.methods.hpfl.client import CHOSEN, GLOBAL, OWN, SELECT, Heads, Markers, Query
from fedfill.methods.hpfl.figures import Figures, Row
from fedfill.methods.hpfl.plug_in import ROWS, PlugIn, marker_fault
from fedfill.methods.hpfl.settings import TRAINING, HpflSettings
from fedfill.methods.hpfl.store import PlugInStore
from fedfill.methods.hpfl.study import Study
from fedfill.training.aggregation import find_fault
from fedfill.training.tally import NotFiniteError, Tally

MARKERS_AT_ONCE = 50


@dataclass(frozen=True)
class Selection:
    store: PlugInStore
    choices: dict[str, Choice]  # by client, for the samples that it holds back


def due(r: Round, store: PlugInStore, holdings: Mapping[str, Holdings]) -> dict[str, str]:
    """The clients whose plug-in is missing or out of date, with the digest that it will have."""
    settings, listed, found = _own(r).model_dump_json(include=TRAINING), store.index.plug_ins, {}
    for name in r.run.transport.present():
        digest = hashlib.sha256((settings + holdings[name].model_dump_json()).encode()).hexdigest()
        if name not in listed or listed[name].made_from != digest[:16]:
            found[name] = digest[:16]
    return found


def stock(
    r: Round, store: PlugInStore, digests: dict[str, str], made: Replies[PlugIn]
) -> PlugInStore:
    global_head = store.head(None)
    for name in r.settings.clients.without:  # one that came after the rounds has given nothing else
        store.index.plug_ins.pop(name, None)
    for name, plug_in in made.items():
        fault = None if plug_in.count else "it has no data, or its policy forbids it"
        fault = fault or find_fault(plug_in.head, global_head)
        if fault := fault or marker_fault(plug_in.marker, global_head, _own(r).marker_rows):
            incidents.report(f"{name} gave no usable plug-in: {fault[:200]}.")
        else:
            store.put(name, plug_in, digests[name])
    store.publish(_own(r))
    return store


def select_at_clients(
    r: Round, clients: Sequence[str], stocked: Handle[PlugInStore]
) -> Handle[Selection]:
    """The markers go out a few at a time, so that no machine holds them all."""
    store, best, tasks = stocked.result(), dict[str, Choice](), stocked.tasks
    names = store.in_use()
    for start in range(0, len(names), MARKERS_AT_ONCE):
        some = names[start:][:MARKERS_AT_ONCE]
        # Each task reads them for itself, as the graph would keep whatever a step gave.
        replies = r.ask(SELECT, clients, Handle(partial(_markers, store, some), tasks))
        for name, reply in replies.result().items():
            if (choice := reply.choice) and choice.nearest in some:
                best[name] = min(best.get(name, choice), choice, key=Choice.rank)
        tasks = replies.tasks
    return Handle(lambda: Selection(store, best), tasks)


@named("select")
def select_at_server(r: Round, store: PlugInStore, queries: Replies[Query]) -> Selection:
    choices = {}
    for name, query in queries.items():
        usable = not marker_fault(query.marker, store.head(None), _own(r).marker_rows)
        if usable and (choice := store.choose(query.marker[ROWS])):
            choices[name] = choice
    return Selection(store, choices)


def heads_to_try(r: Round, client: str, selection: Selection) -> Heads | None:
    if not (choice := selection.choices.get(client)):
        return None
    store = selection.store
    own = store.head(client if client in store.index.plug_ins else None)
    return Heads(weights=store.weights, own=own, chosen=store.head(choice.plug_in))


def score(
    r: Round, selection: Selection, scores: Replies[Scores], holdings: dict[str, Holdings]
) -> Figures:
    store, data, tallies = selection.store, r.run.data, by_model(scores, [GLOBAL, OWN, CHOSEN])
    figures = Figures(version=store.index.version, count=len(store.in_use()))
    if failing := sorted({n for own in tallies.values() for n in own if own[n].unanswered}):
        incidents.report(str(NotFiniteError.at(f"with a plug-in at {', '.join(failing)}")))
    elif chosen := {name: selection.choices[name].plug_in for name in tallies[CHOSEN]}:
        accuracy = {head: Tally.total(tallies[head].values()).accuracy for head in tallies}
        figures.validation = Row(
            batches=len(chosen),
            gfl_gm=accuracy[GLOBAL],
            pfl_pm=accuracy[OWN],
            gfl_pm=accuracy[CHOSEN],
            selection_accuracy=fmean(store.stands_for(n) == each for n, each in chosen.items()),
            fallback=fmean(each is None for each in chosen.values()),
        )
    if data.test is not None and store.in_use():
        study = Study(store, data.test, holdings, r.seed("study"))
        try:
            figures.test, figures.conditions = study.headline(), study.conditions(data.clients)
        except NotFiniteError as error:
            incidents.report(str(error))
    return figures


def _markers(store: PlugInStore, names: Sequence[str]) -> Markers:
    markers = {name: store.marker(name) for name in names}
    return Markers(
        weights=store.weights,
        marker={name: each.rows for name, each in markers.items()},
        noise={name: each.noise for name, each in markers.items()},
        rule=store.index.rule,
    )


def _own(r: Round) -> HpflSettings:
    return r.settings.section(HpflSettings)
