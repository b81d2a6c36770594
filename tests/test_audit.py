import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fedfill import Pool
from fedfill.data.parquet import write_parquet
from fedfill.modalities.image.decoding import decode, to_png
from fedfill.modalities.image.digits import COLOURS
from fedfill.modalities.registry import IMAGE
from fedfill.runs.pool import measures
from tests.conftest import few_digits
from tests.test_recipes import retouched

OTHER = {"zero": "one", "one": "seven", "seven": "zero"}


def test_duplication_counts_repeats_within_and_between_clients():
    assert measures.duplication({"a": [0, 0, 1], "b": [1, 2]}) == (1 / 5, 2 / 5)
    assert measures.duplication({}) == (None, None)


def test_a_picture_among_another_class_is_isolated():
    angles = np.concatenate([np.linspace(0, 0.1, 7), np.linspace(2, 2.1, 7)])
    labels = np.array([0, 0, 0, 1, 0, 0, 0] + [1] * 7)
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert measures.isolated(vectors, labels).nonzero()[0].tolist() == [3]


def test_diversity_is_the_mean_distance_of_pairs():
    assert measures.diversity(np.array([[1, 0], [1, 0], [0, 1]])) == pytest.approx(2 / 3)


def test_distances_match_values_worked_by_hand():
    points = np.array([[-1.0], [1.0]])  # mean 0 and variance 2
    assert measures.frechet_distance(points, 3 * points + 2) == pytest.approx(4 + 2 + 18 - 2 * 6)
    east, north = np.array([[1, 0], [1, 0]]), np.array([[0, 1], [0, 1]])
    assert measures.kernel_distance(east, north) == pytest.approx(8 + 8 - 2 * 1)
    assert measures.kernel_distance(east, east) == pytest.approx(0)


def test_an_audit_finds_what_was_planted(train, tmp_path, digits, digits_file, fedfill):
    digits = [replace(entry, content=retouched(entry.content)) for entry in digits]
    wrong = [replace(entry, label=OTHER[entry.label]) for entry in digits[::20]]
    honest = [entry for row, entry in enumerate(digits) if row % 20]
    compressed = io.BytesIO()
    decode(honest[0].content).resize((64, 64)).save(compressed, "JPEG", quality=90)
    faint = Image.fromarray(np.random.default_rng(0).integers(126, 131, (32, 32, 3), np.uint8))
    odd = [replace(honest[0], content=each) for each in (compressed.getvalue(), to_png(faint))]
    write_parquet(honest + wrong + odd, tmp_path / "gallery.parquet", IMAGE)
    everything = ["flick.images_per_class=55", "flick.pool_per_class=55", "training.epochs=3"]
    run, pool_of = tmp_path / "run", f"generator.gallery={tmp_path / 'gallery.parquet'}"
    train(run, pool_of, *everything, "clients.partition=iid", "flick.accuracy_threshold=0")

    status, output, _ = fedfill("pool", "audit", run, "--real", digits_file, "--json")
    summary, pool = json.loads(output)["summary"], Pool(run)

    def pictures(flag):
        ids = pool.images(everything=True, flag=flag)["id"]
        return {pool.show(each).picture.tobytes() for each in ids}

    assert (status, summary["images"]) == (0, len(digits) + 2)
    assert pictures("blank") == {faint.tobytes()}
    twins = {decode(entry.content).tobytes() for entry in (honest[0], odd[0])}
    assert len(pictures("near_duplicate") & twins) == 1
    assert summary["near_duplicate"] <= 3
    planted, found = {decode(e.content).tobytes() for e in wrong}, pictures("wrong_label")
    assert len(planted & found) >= 0.6 * max(len(planted), len(found))
    assert summary["duplication_between_clients"] == 1
    assert abs(summary["kernel_distance"]) < 0.1

    assert fedfill("pool", "ban", run, "--flag", "blank")[0] == 0
    assert pool.images(everything=True)["banned"].sum() == 1


def test_drawn_digits_are_nearer_to_the_clients_than_to_other_colours(
    flick_run, copy_of, digits_file, fedfill, tmp_path
):
    run = copy_of(flick_run)
    (run / "summary.json").unlink()  # as in a run that is still going
    recoloured = few_digits(**dict.fromkeys(COLOURS, ("#6e1e96", "#6ee6f0")))
    write_parquet(recoloured, tmp_path / "other.parquet", IMAGE)
    found, far = (Pool(run).audit(real=data) for data in (digits_file, tmp_path / "other.parquet"))
    for distance in ("frechet_distance", "kernel_distance"):
        assert far.summary[distance] > found.summary[distance]
        assert far.summary[distance] > far.summary[f"{distance}_within_real"]
    assert found.by_class["images"].sum() == len(found.images)
    assert (found.by_class["diversity"] > 0).all()
    assert "diversity" in fedfill("pool", "audit", run)[1]
