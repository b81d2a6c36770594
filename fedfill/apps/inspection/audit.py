"""Is the pool any good? It covers every image in use, as clients keep those that left the pool."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedfill.apps.inspection.catalog import Catalog, chunks
from fedfill.apps.inspection.embeddings import Embeddings
from fedfill.apps.inspection.flags import FLAGS, FLAGS_FILE, SEEN, Flags
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device
from fedfill.base.own_code import MODEL_CODE_VARIABLE
from fedfill.base.progress import track
from fedfill.data import likeness
from fedfill.data.decoding import decode_entries
from fedfill.data.pixel_view import Pixels
from fedfill.data.sources import list_entries
from fedfill.engine.method import served_by
from fedfill.engine.models import load_model
from fedfill.modalities.image.decoding import decode, to_pixels
from fedfill.modalities.image.medium import Images
from fedfill.modalities.registry import IMAGE
from fedfill.runs.pool import measures
from fedfill.runs.run_folder import CHECKPOINT_FILE, MODEL_FOLDER, RunFolder
from fedfill.storage.message import Message
from fedfill.synthesis.scorer import Vectors
from fedfill.training.blueprints import blueprint_of
from fedfill.training.classifier import Classifier
from fedfill.training.tally import NO_ANSWER

MAX_COMPARED = 2000  # images on each side of a distance
MIN_REAL = 4
REAL_BATCH = 16  # they may be large


@dataclass(frozen=True)
class Audit:
    summary: dict[str, Any]
    by_class: pd.DataFrame
    images: pd.DataFrame


def audit(catalog: Catalog, number: int | None, embeddings: Embeddings, real: str | None) -> Audit:
    frame = catalog.images(number, everything=True)
    frame = frame[frame["withdrawn_in_round"].isna()].reset_index(drop=True)
    if frame.empty:
        raise InputError("That version has no images to audit.")
    real_vectors = None if real is None else _real_vectors(catalog, real, embeddings)
    vectors = embeddings.of(frame)
    sketches, model_labels = _look(catalog, frame)
    originals = likeness.originals(sketches)
    repeats = originals != np.arange(len(frame))
    # The global model learns most wrong labels by heart, so the neighbours get a say too.
    isolated = measures.isolated(vectors, frame["label"].factorize()[0])
    prompts = embeddings.scorer.texts(frame["prompt"].tolist())
    images = frame[["id", "label", "round", "prompt", "in_pool", "banned"]].assign(
        clip_score=100 * (vectors * prompts).sum(axis=1),
        clip_label=_zero_shot(catalog, embeddings, vectors),
        model_label=model_labels,
        duplicate_of=frame["id"].take(originals).reset_index(drop=True).where(repeats),
        blank=likeness.blank(sketches),
        near_duplicate=repeats,
        clip_disagrees=lambda rows: rows["clip_label"] != rows["label"],
        model_disagrees=lambda rows: (
            (rows["model_label"] != rows["label"]) & (rows["model_label"] != "")
        ),
        wrong_label=lambda rows: (
            rows["clip_disagrees"] & (isolated | (rows["clip_label"] == rows["model_label"]))
        ),
    )
    within, between = measures.duplication(_held(frame, originals.tolist()))
    summary = {
        "round": catalog.round(number),
        "images": len(images),
        "scorer": embeddings.model,
        **{flag: int(images[flag].sum()) for flag in FLAGS},
        "clip_score": float(images["clip_score"].mean()),
        "duplication_within_clients": within,
        "duplication_between_clients": between,
        **({} if real_vectors is None else _distances(vectors, real_vectors)),
    }
    if catalog.round(number) == catalog.latest:
        found = {flag: images["id"][images[flag]].tolist() for flag in FLAGS}
        by_id = images.set_index("id")
        seen = {flag: by_id.loc[found[flag], SEEN[flag][0]].to_dict() for flag in SEEN}
        with suppress(PermissionError):
            flags = Flags(run=catalog.record.id, round=catalog.latest, images=found, seen=seen)
            catalog.folder.save(FLAGS_FILE, flags)
    return Audit(summary, _by_class(images, vectors), images)


def _look(catalog: Catalog, frame: pd.DataFrame) -> tuple[Pixels, list[str]]:
    """Each picture's sketch, and the class that the latest global model sees in it."""
    model, sketches, labels = _global_model(catalog.folder), [], []
    for chunk in track(chunks(frame), "Classifying"):
        samples = catalog.samples(chunk)
        sketches += [to_pixels(sample.picture, likeness.SKETCH_SIZE) for sample in samples]
        pixels = np.stack([model.blueprint.medium.read(sample.content)[0] for sample in samples])
        answers = model.objective.predict(model.logits(pixels))
        labels += ["" if each == NO_ANSWER else model.blueprint.classes[each] for each in answers]
    return np.stack(sketches), labels


def _global_model(folder: RunFolder) -> Classifier:
    device = choose_device("auto")
    if folder.finished():
        return load_model((folder / MODEL_FOLDER).url, device)
    checkpoint = Message.read(folder.round(folder.rounds_done()), CHECKPOINT_FILE)
    settings = folder.settings()  # they may be anyone's
    if (code := settings.model.code) and os.environ.get(MODEL_CODE_VARIABLE) != code:
        raise InputError(f"To let this run import {code}, set {MODEL_CODE_VARIABLE} to that.")
    blueprint = blueprint_of(settings, folder.record().classes)
    untrained = Classifier.initial(blueprint, settings, device)
    return untrained.with_weights(served_by(settings, checkpoint))


def _zero_shot(catalog: Catalog, embeddings: Embeddings, vectors: Vectors) -> list[str]:
    classes, template = catalog.record.classes, catalog.folder.settings().prompts.template
    texts = [template.replace("{subject}", classes.subject(name)) for name in classes.names]
    return [classes.names[i] for i in (vectors @ embeddings.scorer.texts(texts).T).argmax(1)]


def _held(frame: pd.DataFrame, originals: list[int]) -> dict[str, list[int]]:
    held: dict[str, list[int]] = {}
    for clients, original in zip(frame["clients"], originals, strict=True):
        for client in clients:
            held.setdefault(client, []).append(original)
    return held


def _by_class(images: pd.DataFrame, vectors: Vectors) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "label": label,
            "images": len(rows),
            "distinct_prompts": rows["prompt"].nunique(),
            "diversity": measures.diversity(vectors[rows.index]),
            "clip_score": rows["clip_score"].mean(),
            **{flag: rows[flag].sum() for flag in FLAGS},
        }
        for label, rows in images.groupby("label", sort=False)
    )


def _real_vectors(catalog: Catalog, source: str, embeddings: Embeddings) -> Vectors:
    """They are never stored: the run folder must hold nothing of real images."""
    settings = catalog.folder.settings()
    entries = list_entries(source, IMAGE, settings.data)
    if len(entries) < MIN_REAL:
        raise InputError(
            f"{source} has {len(entries)} images; a distance needs {MIN_REAL} or more."
        )
    chosen = [entries[row] for row in _some(len(entries))]
    medium = Images(1, pixel_range=settings.model.pixel_range)
    decode_entries(source, chosen, catalog.record.classes, medium, skip_unreadable=False)
    parts = [
        embeddings.scorer.images([decode(e.content) for e in chosen[start : start + REAL_BATCH]])
        for start in track(range(0, len(chosen), REAL_BATCH), "Embedding real images")
    ]
    return np.concatenate(parts)


def _distances(drawn: Vectors, real: Vectors) -> dict[str, Any]:
    if len(drawn) < 2:
        raise InputError("A distance to real data needs at least two images in the pool.")
    drawn, halves = drawn[_some(len(drawn))], (real[::2], real[1::2])
    return {
        "real_images": len(real),
        "frechet_distance": measures.frechet_distance(drawn, real),
        "frechet_distance_within_real": measures.frechet_distance(*halves),
        "kernel_distance": measures.kernel_distance(drawn, real),
        "kernel_distance_within_real": measures.kernel_distance(*halves),
    }


def _some(count: int) -> list[int]:
    return np.random.default_rng(0).permutation(count)[:MAX_COMPARED].tolist()
