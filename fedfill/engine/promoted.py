"""The promoted/ folder of a scheduled run: its standing model, with that one's plug-ins."""

from fedfill.engine.method import served_by
from fedfill.runs.models import save_like
from fedfill.runs.run_folder import (
    MODEL_FOLDER,
    PLUG_INS_FOLDER,
    PLUG_INS_INDEX,
    PROMOTED_FOLDER,
    RunFolder,
)
from fedfill.runs.stints import good_stints, read_stints, stint_file
from fedfill.storage.message import Message
from fedfill.storage.store import Store


def publish_standing(folder: RunFolder) -> None:
    """Bring promoted/ into line with the verdicts."""
    good = good_stints(stints := read_stints(folder))
    if stints and not good:  # all that stood have been withdrawn
        folder.remove(PROMOTED_FOLDER)
    for stint in good[-1:]:
        weights = served_by(folder.settings(), Message.read(folder, stint.checkpoint))
        promoted = folder / PROMOTED_FOLDER
        calibration = stint.verdict.calibration if stint.verdict else None
        classes = folder.record().classes_in(stint.plan.first_round)
        save_like(folder / MODEL_FOLDER, weights, classes, calibration, promoted)
        copy_plug_ins(folder / stint_file(stint.number, ""), promoted)


def copy_plug_ins(source: Store, target: Store) -> None:
    source, target = source / PLUG_INS_FOLDER, target / PLUG_INS_FOLDER
    names = source.names()
    for name in sorted(names, key=PLUG_INS_INDEX.__eq__):  # the index last
        target.write(name, source.read(name))
    for name in set(target.names()) - set(names):
        target.discard(name)
