"""A run's data, less the samples that have changed sides since an earlier round used them."""

from collections import Counter
from dataclasses import replace

from fedfill.base.errors import InputError
from fedfill.data.holdings import ClientData
from fedfill.engine.run import Loaded
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.sides import Sides
from fedfill.runs.usage import Lineage, Usage

SCORED_BEFORE = "were validated or tested on before"
TRAINED_BEFORE = "were trained on before and are held out now, so are not scored either"


def kept_apart(loaded: Loaded, folder: RunFolder, lineage: Lineage) -> Loaded:
    if not lineage:
        return loaded
    data, sides = loaded.data, Sides(Usage.read(folder, lineage))
    clients = {
        name: ClientData(sides.trainable(own.train), sides.scorable(own.validation))
        for name, own in data.clients.items()
    }
    test = data.test and sides.scorable(data.test)
    lost = Counter({TRAINED_BEFORE: len(data.test or ()) - len(test or ())})
    for name, own in data.clients.items():
        lost[SCORED_BEFORE] += len(own.train) - len(clients[name].train)
        lost[TRAINED_BEFORE] += len(own.validation) - len(clients[name].validation)
    if not lost.total():
        return loaded
    if data.test and not test:
        raise InputError("The model was trained on all that is now the test data. Give other data.")
    if clients and not any(len(own.train) for own in clients.values()):
        raise InputError(f"Nothing is left to train on, as all samples {SCORED_BEFORE}.")
    left_out = data.left_out | +lost
    return replace(loaded, data=replace(data, clients=clients, test=test, left_out=left_out))
