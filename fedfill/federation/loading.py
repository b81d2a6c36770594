"""From settings to an open run."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedfill import incidents
from fedfill.cancellation import Cancellation
from fedfill.data.simulation import run_data
from fedfill.federation.cluster import ClientsOnCluster, ClusterGenerator
from fedfill.federation.run import OPEN_RUNS, Method, Run, Start, Transport, Workshop
from fedfill.federation.simulated import SimulatedClients
from fedfill.federation.sites import Sites
from fedfill.hardware import choose_device
from fedfill.model_files import digest_files
from fedfill.pool.samples import write_samples
from fedfill.settings import Settings
from fedfill.storage.lock import Confirm
from fedfill.storage.records import ForkPoint, RunRecord
from fedfill.storage.run_folder import RUN_FILE, HeldFolder, RunFolder, pool_file
from fedfill.synthesis.backends import Backends
from fedfill.synthesis.generators.drawing import origin_of
from fedfill.synthesis.generators.gallery import Gallery
from fedfill.training.classifier import Classifier

PACKAGE = Path(__file__).parents[1]
ONLY_READERS = {
    "report",
    "inspection",
    "curation",
    "browser",
    "comparison",
}  # their code shapes no result


def load(settings: Settings, method: Method) -> Workshop:
    """Read the data and build the classifier. Nothing is written."""
    device, cancellation = choose_device(settings.device), Cancellation()
    data = run_data(settings)
    has_weights = settings.data.kind != "text"
    network = Classifier.initial(settings, data.classes, device) if has_weights else None
    backends = Backends(settings, data.classes, device, cancellation)
    if settings.draws_on_cluster:
        origin = origin_of(settings.generator, settings.data.kind)
        backends.generator = ClusterGenerator(origin, settings.generator.batch_on("cpu"))
    return Workshop(network, settings, method, data, backends, cancellation)


def prepare(workshop: Workshop, forked_from: ForkPoint | None = None) -> RunRecord:
    """Load the method's models too, and describe what the run would start on."""
    settings = workshop.settings
    if settings.generates and settings.generator.gallery is not None:
        gallery = workshop.backends.generator
        if isinstance(gallery, Gallery):
            gallery.withhold(workshop.data)
    code = (p for p in PACKAGE.rglob("*.py") if p.relative_to(PACKAGE).parts[0] not in ONLY_READERS)
    return RunRecord(
        kind=workshop.network.blueprint.kind if workshop.network else "system-prompt",
        id=secrets.token_hex(8),
        classes=workshop.data.classes,
        clients=workshop.data.holdings(),
        images_skipped=workshop.data.skipped,
        inputs={"data": workshop.data.fingerprint, **workshop.method.prepare(workshop)},
        code=digest_files(code),
        forked_from=forked_from,
    )


@contextmanager
def running(
    workshop: Workshop, record: RunRecord, folder: RunFolder, confirm: Confirm, start: Start
) -> Iterator[Run]:
    """Begin or resume in a folder whose lock is held."""
    folder.make_private()
    if not folder.exists(RUN_FILE):
        folder.save(RUN_FILE, record)
    held = HeldFolder(folder, confirm)
    held.save_settings(workshop.settings)
    if workshop.network and not held.exists(pool_file(0)):  # so that every pool opens as a table
        write_samples(held, 0, [], workshop.settings.data.kind)
    done = held.rounds_done()
    if held.round(done + 1).files():
        incidents.report(f"Round {done + 1} was interrupted, and was begun again.")
    held.discard(pool_file(done + 1))
    held.round(done).remove("scratch")
    transport = _transport(workshop.settings)
    run = Run(**vars(workshop), id=held.record().id, folder=held, transport=transport, start=start)
    OPEN_RUNS[held.url] = run
    try:
        with run.memory.watching():
            yield run
    finally:
        del OPEN_RUNS[held.url]
        incidents.collect()  # they are no later run's


def _transport(settings: Settings) -> Transport:
    exchange = settings.sites.exchange
    if exchange:
        return Sites(exchange, settings.sites)
    return ClientsOnCluster() if settings.dask.address else SimulatedClients()
