"""The scorer's view of a run's images. Each is computed once and kept in inspection/."""

import threading
from contextlib import suppress

import numpy as np
import pandas as pd
import torch

from fedfill.apps.inspection.catalog import Catalog, chunks
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.base.progress import track
from fedfill.runs.run_folder import INSPECTION_FOLDER
from fedfill.storage.message import Message
from fedfill.storage.store import DamagedError
from fedfill.synthesis.scorer import ClipScorer, Vectors


class Embeddings:
    def __init__(self, catalog: Catalog, model: str | None = None) -> None:
        if catalog.kind.name != "image":
            raise InputError("The scorer reads only pictures, and the pool holds clips.")
        self.model = model or catalog.folder.settings().scorer.model
        self.scorer = ClipScorer(self.model, choose_device("auto"))
        self._catalog, self._in_use = catalog, threading.Lock()
        self._store = catalog.folder / INSPECTION_FOLDER / f"clip-{self.scorer.revision}"
        self._known: dict[str, Vectors] = {}
        for name in self._store.names():
            with suppress(DamagedError):  # its images are embedded again
                self._learn(Message.read(self._store, name))

    def of(self, frame: pd.DataFrame) -> Vectors:
        with self._in_use:
            for chunk in track(chunks(frame[~frame["id"].isin(self._known)]), "Embedding"):
                pictures = [sample.picture for sample in self._catalog.samples(chunk)]
                vectors, ids = torch.from_numpy(self.scorer.images(pictures)), chunk["id"].tolist()
                self._learn(batch := Message({"vectors": vectors}, {"ids": ids}))
                with suppress(PermissionError):  # a colleague's run can still be looked at
                    batch.write(self._store, f"{ids[0]}.safetensors")
            return np.stack([self._known[each] for each in frame["id"].tolist()])

    def likeness(self, frame: pd.DataFrame, text: str) -> Vectors:
        """The cosine between each picture and the text."""
        vectors = self.of(frame)
        with self._in_use:
            return vectors @ self.scorer.texts([text])[0]

    def _learn(self, batch: Message) -> None:
        self._known |= dict(zip(batch.fields["ids"], batch.tensors["vectors"].numpy(), strict=True))
