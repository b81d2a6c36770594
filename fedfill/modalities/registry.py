"""The modalities, by the name that `data.kind` gives."""

from fedfill.data.modality import Modality
from fedfill.modalities.audio.medium import AUDIO
from fedfill.modalities.image.medium import IMAGE
from fedfill.modalities.question.questions import TEXT
from fedfill.settings.data import KindName

__all__ = ["AUDIO", "IMAGE", "MODALITIES", "TEXT"]

MODALITIES: dict[KindName, Modality] = {kind.name: kind for kind in (IMAGE, AUDIO, TEXT)}
