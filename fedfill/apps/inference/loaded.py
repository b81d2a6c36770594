"""An exported model in memory, with its plug-ins."""

from dataclasses import dataclass
from typing import Self

import torch

from fedfill.base.errors import InputError, require_known
from fedfill.data.pixel_view import AnyPixels
from fedfill.engine.models import has_plug_ins, load_model, open_plug_ins
from fedfill.engine.plug_ins import PlugIns
from fedfill.runs.models import model_folder
from fedfill.storage.store import Store
from fedfill.training.classifier import Classifier


@dataclass(frozen=True)
class HeadUsed:
    plug_in: str | None  # None is the global head

    def facts(self) -> dict[str, str | None]:
        return {"plug_in": self.plug_in}

    def in_words(self) -> str:
        if self.plug_in:
            return f"The plug-in of {self.plug_in} was used."
        return "The batch resembles no one client's data, so the global head was used."


@dataclass(frozen=True)
class LoadedModel:
    folder: Store
    classifier: Classifier
    store: PlugIns | None
    plug_in: str | None  # the one that the user insists on

    @classmethod
    def load(cls, path: str, device: torch.device, plug_in: str | None, global_head: bool) -> Self:
        if plug_in and global_head:
            raise InputError("Give --plug-in or --global, not both.")
        classifier, folder = load_model(path, device), model_folder(path)
        wanted = not global_head and has_plug_ins(folder)
        store = open_plug_ins(folder, classifier) if wanted else None
        if plug_in:
            require_known("plug-in", plug_in, store.index.plug_ins if store else ())
        return cls(folder, classifier, store if store and store.in_use() else None, plug_in)

    def begin(self, pixels: AnyPixels) -> torch.Tensor:
        """As far as one can go before the whole batch is known."""
        return (self.classifier.features if self.store else self.classifier.logits)(pixels)

    def finish(self, begun: torch.Tensor) -> tuple[torch.Tensor, HeadUsed | None]:
        if not self.store:
            return begun, None
        name = self.plug_in or self.store.best_for(begun)
        # A plug-in is not the head that was calibrated.
        temperature = 1 if name else self.classifier.temperature
        return self.store.logits(name, begun) / temperature, HeadUsed(name)
