"""Which sites a run leaves out. One that has left stays out, whatever later settings say."""

import logging

from fedfill.base.errors import require_known
from fedfill.engine.run import Loaded
from fedfill.engine.transports.sites import mailboxes
from fedfill.runs.changes import influence_of, sites_ever
from fedfill.runs.run_folder import RUN_FILE, RunFolder
from fedfill.settings import Settings

logger = logging.getLogger(__name__)


def without_those_who_left(
    folder: RunFolder, settings: Settings, earlier: Settings | None
) -> Settings:
    """Or a schedule, or a colleague's params.yaml, would take them in again."""
    asked, before = settings.clients.without, earlier.clients.without if earlier else ()
    if not (before and folder.whole_rounds()):
        return settings
    if unnamed := sorted({*before} - influence_of(folder, before).keys() - {*asked}):
        logger.info("%s stays out of any run in this folder, as before.", ", ".join(unnamed))
    clients = settings.clients.model_copy(update={"without": (*asked, *unnamed)})
    return settings.model_copy(update={"clients": clients})


def require_known_sites(folder: RunFolder, loaded: Loaded, earlier: Settings | None) -> None:
    """A misspelt name would leave a site in that is thought to be out."""
    settings = loaded.settings
    if not (new := {*settings.clients.without} - {*(earlier.clients.without if earlier else ())}):
        return
    known = loaded.data.sites | (sites_ever(folder) if folder.exists(RUN_FILE) else set())
    if exchange := settings.sites.exchange:
        known |= {peer.name for peer in mailboxes(exchange, settings.sites).discover()}
    for name in sorted(new):
        require_known("site", name, sorted(known))
