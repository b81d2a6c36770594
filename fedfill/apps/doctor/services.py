"""The folders, stores and endpoints that settings name. None of them is sent any data."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from fedfill.apps.doctor.findings import Check, Finding, skipped
from fedfill.apps.site.policy import Policy
from fedfill.apps.site.state import SiteState
from fedfill.base.errors import InputError, bullets, suggest
from fedfill.data.disk_cache import cache_folder, most_bytes
from fedfill.engine.transports.protocol import SHARED_FOLDER, SITES_FOLDER
from fedfill.engine.transports.sites import mailboxes
from fedfill.settings import Settings
from fedfill.settings.generation import EndpointSettings, GeneratorSettings
from fedfill.settings.sharing import HistorySettings
from fedfill.storage.s3 import PREFIX
from fedfill.storage.store import Store
from fedfill.synthesis.language.model import CUT, Chat

SECONDS = 20
LITTLE_DISK = 5e9
STORE = "Check the address, AWS_ENDPOINT_URL and the server."
ENDPOINT = "Check its base_url and the server."
FOLDER = "Its folder cannot be written."


def of_a_coordinator(settings: Settings, out: str | None) -> Iterator[Check]:
    yield Check("Cache", lambda: _disk(cache_folder()), f"{FOLDER} Set FEDFILL_CACHE to another.")
    if settings.history.enabled:
        yield Check("History", _history)
    stores = [*_stores(settings)]
    if out:
        stores.append(_store("--out", out, _round_trip))
    yield from stores or [skipped("Store", "No exchange, queue, remote or data on S3 is set.")]
    services = settings.services()
    if "prompts" in services:
        chat = partial(_chat, settings.prompts, settings.prompts.model, "prompts.model")
        yield Check("Prompts endpoint", chat, ENDPOINT, SECONDS)
    if "generator" in services:
        yield Check("Image endpoint", partial(_images, settings.generator), ENDPOINT, SECONDS)
    if not services:
        yield skipped("Endpoint", "These settings use none.")


def of_a_site(
    name: str | None, policy: Policy, home: Path | None, exchange: Callable[[], Store] | None
) -> Iterator[Check]:
    if name and home:
        yield Check("Home", partial(_disk, home), f"{FOLDER} Name another with --home.")
        yield Check("State", partial(_state, name), f"{FOLDER} Set XDG_STATE_HOME to another.")
    if name and exchange:
        yield Check("Exchange", lambda: _mailbox(exchange(), name), STORE, SECONDS)
    else:
        yield skipped("Exchange", "To try it, load your key file and give --name.")
    if (own := policy.language_model).writer == "openai" and own.model:
        chat = partial(_chat, own, own.model, "language_model.model")
        yield Check("Endpoint", chat, ENDPOINT, SECONDS)


def _stores(settings: Settings) -> Iterator[Check]:
    if exchange := settings.sites.exchange:
        yield _store("sites.exchange", exchange, partial(_exchange, settings))
    if settings.generates and (queue := settings.generator.queue):
        yield _store("generator.queue", queue, _round_trip)
    for key, source in settings.sources().items():
        if source.startswith(PREFIX):
            yield _store(key, source, _readable)
    if settings.history.enabled and settings.history.remote:
        yield Check("history.remote", partial(_remote, settings.history), STORE, SECONDS)


def _store(setting: str, address: str, attempt: Callable[[Store], Finding]) -> Check:
    advice = STORE if address.startswith(PREFIX) else FOLDER
    return Check(setting, lambda: attempt(Store.at(address)), advice, SECONDS)


def _round_trip(store: Store) -> Finding:
    """A folder that is not there yet is left so."""
    place = store if store.s3 else Store(_nearest(Path(store.url)))
    folder, content = f".doctor-{secrets.token_hex(8)}", secrets.token_bytes()
    place.write(key := f"{folder}/probe", content)
    try:
        is_faithful = place.read(key) == content and place.files(folder) == [key]
    finally:
        place.discard(key)
        place.remove(folder)
    if not is_faithful:
        raise InputError(f"{store.url} does not give back what was just written. Use another.")
    return Finding("works", f"A file was written, listed, read and deleted at {place.url}.")


def _nearest(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())


def _readable(source: Store) -> Finding:
    if not source.exists(""):
        raise InputError(f"There is nothing at {source.url}, or these keys may not see it.")
    return Finding("works", f"{source.url} is there. `fedfill check` reads it.")


def _exchange(settings: Settings, exchange: Store) -> Finding:
    tried = _round_trip(exchange / SHARED_FOLDER).text
    troubles = mailboxes(exchange.url, settings.sites).troubles()
    down = [f"{name} {trouble}" for name, trouble in troubles.items() if trouble]
    if not troubles:
        return Finding("note", f"{tried} No site has started yet.")
    up = f"{tried} Sites that are up: {len(troubles) - len(down)} of {len(troubles)}."
    return Finding("note" if down else "works", up, bullets(down, most=10).lstrip("\n"))


def _mailbox(exchange: Store, name: str) -> Finding:
    found = _round_trip(exchange / SITES_FOLDER / name)
    (exchange / SHARED_FOLDER).names()
    return found


def _disk(folder: Path) -> Finding:
    most_bytes()  # a run would refuse a limit that is no size
    _round_trip(Store(folder))
    free = shutil.disk_usage(_nearest(folder)).free
    room = f"{folder} can be written, and has {free / 1e9:,.0f} GB free."
    if free < LITTLE_DISK:
        return Finding("note", f"{room} Decoded, 10,000 images take about 1 GB. Make room.")
    return Finding("works", room)


def _state(name: str) -> Finding:
    (state := SiteState(name)).remembered()
    _round_trip(state.folder)
    return Finding("works", f"Its privacy budget and its split can be kept in {state.path}.")


def _history() -> Finding:
    from fedfill.runs.history.git import MAIN, Commit, Git
    from fedfill.runs.history.repository import require_git

    require_git()
    with tempfile.TemporaryDirectory() as folder:
        try:
            (git := Git(Path(folder))).create()
            git.write([Commit("trial", 0, {"trial": ""}, tagged=True)], parent=None)
            git.show(MAIN, "trial")
        except InputError as error:
            raise InputError(
                "Git cannot make a commit. Install 2.28 or later.", error.detail
            ) from None
        return Finding("works", f"A commit was made with {git('--version').strip()}.")


def _remote(settings: HistorySettings) -> Finding:
    """It is only asked for a file, as a remote may forbid deleting one."""
    from fedfill.runs.history.git import Git
    from fedfill.runs.history.objects import md5
    from fedfill.runs.history.remotes import make_default, remotes_of

    assert settings.remote
    with tempfile.TemporaryDirectory() as folder:
        Git(root := Path(folder)).create()
        Store(root).write(".dvc/config", b"[core]\n    analytics = false\n")
        url = make_default(root, settings.remote, settings.endpoint_url)
        remotes_of(root)[0].missing([md5(b"")])
    return Finding("works", f"DVC could look a file up at {url}. Nothing was pushed.")


def _chat(settings: EndpointSettings, model: str, setting: str) -> Finding:
    from fedfill.synthesis.language.remote import RemoteModel

    (reply,) = RemoteModel(settings, model, setting).reply([Chat([("user", "Say OK.")], 16)])
    if reply.fault not in (None, CUT):
        raise InputError(
            f"The reply from {settings.base_url} was of no use: {reply.fault}. See that it is an"
            " OpenAI-compatible API, whose address usually ends in /v1."
        )
    return Finding("works", f"{model} at {settings.base_url} answered a short request.")


def _images(settings: GeneratorSettings) -> Finding:
    """Drawing costs money, so the model is only looked for."""
    import openai

    from fedfill.synthesis.endpoint import Endpoint

    endpoint, model = Endpoint(settings, "generator", "generator.model"), settings.named
    probe = "`fedfill check --probe` draws with it."
    try:
        listed = [each.id for each in endpoint.client.models.list()]
    except (openai.NotFoundError, openai.PermissionDeniedError):
        return Finding("note", f"{settings.base_url} answers, but lists no models. {probe}")
    if model not in listed:
        return Finding("note", f"{settings.base_url} lists no {model}. {suggest(model, listed)}")
    return Finding("works", f"{settings.base_url} lists {model}. {probe}")
