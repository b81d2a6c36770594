"""A model by itself, for a colleague who is to get neither the run nor any site's counts."""

import logging

from fedfill.base.errors import InputError
from fedfill.runs.damage import model_faults
from fedfill.runs.model_files import own_files, run_around
from fedfill.runs.models import model_folder
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import PLUG_INS_FOLDER, RUN_FILE
from fedfill.storage.store import Store

logger = logging.getLogger(__name__)


def copy_model(path: str, out: str, plug_ins: bool) -> list[str]:
    """Returns the files written. Plug-ins hold each site's name, size and features."""
    model, target = model_folder(path), Store.at(out)
    if target.files():
        raise InputError(f"{out} is in use. Choose a new or empty folder.")
    for fault in model_faults(model):
        raise model.damaged(fault.path, fault.cause or "It is missing.")
    heads = [f"{PLUG_INS_FOLDER}/{name}" for name in (model / PLUG_INS_FOLDER).names()]
    if plug_ins and not heads:
        raise InputError(f"{path} has no plug-ins.")
    if heads and not plug_ins:
        logger.info("Its plug-ins show each site's name and size, and go only with --plug-ins.")
    keys = [*(heads if plug_ins else ()), *own_files(model)]
    files = {key: model.read_intact(key) for key in keys}
    if (run := run_around(model)) and run.exists(RUN_FILE):
        redaction = Redaction.of(run)
        if redaction.hides_model:
            raise InputError(
                "This model is a text that was written from the clients' examples. It leaves its"
                " run only with sharing.captions."
            )
        files = {key: redaction.content(key, content) for key, content in files.items()}
    for key, content in files.items():
        target.write(key, content)
    return keys
