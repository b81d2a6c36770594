"""From settings to an open run."""

import secrets
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fedfill.base import incidents
from fedfill.base.cancellation import Cancellation
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.base.model_files import digest_files
from fedfill.engine import earlier_models
from fedfill.engine.method import Method, method_of
from fedfill.engine.run import Loaded, Opened, Run, Start, Transport
from fedfill.engine.sides import kept_apart
from fedfill.engine.sums import table
from fedfill.engine.transports.cluster import ClientsOnCluster, ClusterGenerator
from fedfill.engine.transports.simulated import SimulatedClients
from fedfill.engine.transports.sites import Sites
from fedfill.engine.usage import note_run_data
from fedfill.modalities.run_data import run_data
from fedfill.runs.pool.ledger import Ledger
from fedfill.runs.pool.samples import write_samples
from fedfill.runs.records import ForkPoint, RunRecord
from fedfill.runs.run_folder import RUN_FILE, HeldFolder, RunFolder, pool_file
from fedfill.secure.partner import Member
from fedfill.settings import Settings
from fedfill.storage.lock import Confirm
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.generators.drawing import origin_of
from fedfill.synthesis.generators.gallery import Gallery
from fedfill.training.classifier import Classifier

ROOT = Path(__file__).parents[2]
PACKAGES = ("fedfill", "flows", "tasks")
ONLY_READERS = (ROOT / "fedfill/report", ROOT / "fedfill/apps")  # their code shapes no result


def load(settings: Settings) -> Loaded:
    """Read the data and build the classifier. Nothing is written."""
    method, device = method_of(settings), choose_device(settings.device)
    secure, cancellation = is_secure(method), Cancellation()
    declared = table.declared(method.operations(), secure)
    escaping = [what for op in declared.values() for what in op.escapes_epsilon]
    if escaping and settings.privacy.weights_epsilon:
        raise InputError(
            f"The {escaping[0]} of {settings.method} would undo privacy.weights_epsilon."
        )
    data = run_data(settings, method.medium(), method.sampling())
    blueprint = method.blueprint(data.classes)
    network = Classifier.initial(blueprint, settings, device) if blueprint else None
    backends = Backends(settings, data.classes, device, cancellation)
    if settings.draws_on_cluster:
        origin = origin_of(settings.generator, settings.data.kind)
        backends.generator = ClusterGenerator(origin, settings.generator.batch_on("cpu"))
    operations, members = table.answered(declared, secure), defaultdict[str, Member](Member)
    return Loaded(
        settings, data, network, backends, operations, method.stacks, cancellation, secure, members
    )


def is_secure(method: Method[Any]) -> bool:
    settings, clients = method.settings, method.settings.clients
    if (wish := settings.secure.enabled) is False or (
        wish == "auto" and not settings.sites.exchange
    ):
        return False
    if what := table.in_the_clear(method.operations()):
        obstacle: str | None = f"{settings.method} needs each client's own {what}"
    elif settings.dask.address:
        obstacle = "Dask's workers keep no secrets from one step to the next"
    elif clients.pooled or clients.per_round < 2:
        obstacle = "a round has only one client"
    else:
        obstacle = method.needs_single_updates()
    if obstacle and wish is True:
        raise InputError(f"This run cannot have secure sums: {obstacle}.")
    return not obstacle


def code_digest() -> str:
    files = (file for name in PACKAGES for file in (ROOT / name).rglob("*.py"))
    return digest_files(f for f in files if not any(map(f.is_relative_to, ONLY_READERS)))


def prepare(loaded: Loaded, forked_from: ForkPoint | None = None) -> RunRecord:
    """Load the method's models too, and describe what the run would start on."""
    settings, start = loaded.settings, earlier_models.start_of(loaded.settings)
    if settings.generates and settings.generator.gallery is not None:
        gallery = loaded.backends.generator
        if isinstance(gallery, Gallery):
            gallery.withhold(loaded.data)
    return RunRecord(
        kind=loaded.network.blueprint.kind if loaded.network else "system-prompt",
        id=secrets.token_hex(8),
        classes=loaded.data.classes,
        clients=loaded.data.holdings(),
        images_skipped=loaded.data.skipped,
        inputs={"data": loaded.data.fingerprint, **method_of(settings).prepare(loaded)},
        code=code_digest(),
        forked_from=forked_from,
        ancestors=earlier_models.lineage_of(start) if start else {},
    )


@contextmanager
def running(
    loaded: Loaded,
    record: RunRecord,
    folder: RunFolder,
    confirm: Confirm,
    start: Start,
    revised: RunRecord | None = None,
) -> Iterator[Run]:
    """Begin or resume in a folder whose lock is held. After a change, its record is `revised`."""
    folder.make_private()
    if not folder.exists(RUN_FILE):
        folder.save(RUN_FILE, record)
    if model := earlier_models.start_of(loaded.settings):
        earlier_models.inherit_lists(model, folder)
    held = HeldFolder(folder, confirm, revised)
    loaded = kept_apart(loaded, folder, start.apart_from)
    held.save_settings(loaded.settings)
    if loaded.network and not held.exists(pool_file(0)):  # so that every pool opens as a table
        write_samples(held, 0, [], loaded.settings.data.kind)
    done = held.rounds_done()
    if held.round(done + 1).files():
        incidents.report(f"Round {done + 1} was interrupted, and was begun again.")
    held.discard(pool_file(done + 1))
    held.round(done).remove("scratch")
    opened = Opened(**vars(loaded), id=held.record().id, folder=held, start=start, ledger=Ledger())
    note_run_data(opened)
    run = Run(**vars(opened), transport=_transport(opened))
    try:
        with run.memory.watching():
            yield run
    finally:
        incidents.collect()  # they are no later run's


def _transport(run: Opened) -> Transport:
    if exchange := run.settings.sites.exchange:
        return Sites(run, exchange)
    return ClientsOnCluster(run) if run.settings.dask.address else SimulatedClients(run)
