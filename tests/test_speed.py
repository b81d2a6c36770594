"""What makes fedfill quick changes no result beyond rounding. The figures are in benchmarks/."""

import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from prefect.settings import PREFECT_API_URL, temporary_settings

from fedfill.base import hardware
from fedfill.data.classes import ClassMap
from fedfill.data.pixel_view import PixelView
from fedfill.methods.fedavg import client, stacking
from fedfill.methods.fedavg.stacked import Share, train_stacked
from fedfill.modalities.image.decoding import decode
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.generators.drawing import Order
from fedfill.synthesis.generators.several import Several
from fedfill.training import acceleration, by_hand, local
from fedfill.training.loop import LossMeter
from fedfill.training.winograd import winograd
from flows.launch import launch_run
from tests.helpers import untrained, weights_of

CLASSES = ClassMap(names=("zero", "one", "seven"))
CPU = torch.device("cpu")
CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
TINY = ("clients.count=24", "clients.per_round=20", "clients.partition=iid", "rounds=3")


@pytest.fixture(scope="module")
def shares(digits):
    pixels = np.stack([decode(each.content) for each in digits])
    labels = CLASSES.indices([each.label for each in digits], "")
    parts = np.random.default_rng(0).permutation(len(digits)).reshape(4, -1)
    return [Share(PixelView(pixels, rows), labels[rows], seed) for seed, rows in enumerate(parts)]


def trained(settings, share, device=CPU, meter=None):
    classifier = untrained(settings, device=device)
    training, tuning = settings.training, settings.tuning
    local.train_locally(
        classifier, share.pixels, share.labels, training, tuning, share.seed, None, meter
    )
    return classifier


@pytest.mark.parametrize(
    "chosen",
    [
        "fedavg",
        "fedavg training.freeze_norm_after=0",
        "tuned training.control=0 training.clip_norm=0.5",
    ],
)
def test_clients_in_a_stack_end_as_they_would_alone(shares, chosen):
    recipe, *assignments = chosen.split()
    settings = resolve(["demo", recipe], None, ["training.batch_size=20", *assignments])
    first, training, meter = untrained(settings), settings.training, LossMeter()
    together = train_stacked(first, first.weights(), shares, training, settings.tuning, 1, meter)
    for share, weights, loss in zip(shares, together, meter.mean(), strict=True):
        alone = trained(settings, share, meter=(own := LossMeter()))
        torch.testing.assert_close(weights, alone.weights(), atol=2e-4, rtol=0)
        torch.testing.assert_close(loss, own.mean(), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "chosen",
    ["fedavg", "fedavg training.freeze_norm_after=0", "tuned tuning.group_norm=true"],
)
def test_gradients_by_hand_are_autograds(shares, chosen, monkeypatch):
    recipe, *assignments = chosen.split()
    settings = resolve(["demo", recipe], None, ["training.batch_size=20", *assignments])
    quick = trained(settings, shares[0])
    assert by_hand.suits(quick)
    monkeypatch.setattr(by_hand, "suits", lambda _: False)
    plain = trained(settings, shares[0])
    torch.testing.assert_close(quick.weights(), plain.weights(), atol=2e-5, rtol=0)


@pytest.mark.parametrize("side", [2, 3, 4, 6, 7, 12, 14, 28, 32])
def test_winograds_convolution_and_its_gradients_are_the_plain_ones(side):
    torch.manual_seed(side)
    layer = torch.nn.Conv2d(128, 136, 3, padding=1).to(memory_format=torch.channels_last)
    classifier = replace(untrained(resolve(["demo", "fedavg"])), network=layer)
    images = torch.randn(256 // side**2 + 1, 128, side, side, requires_grad=True)
    slope = torch.randn(len(images), 136, side, side)

    def results():
        output = layer(images)
        return output, *torch.autograd.grad(output, (images, layer.weight, layer.bias), slope)

    with winograd(classifier):
        quick = results()
    plain = results()
    assert not torch.equal(quick[0], plain[0])
    for ours, theirs in zip(quick, plain, strict=True):
        assert (ours - theirs).norm() < 1e-5 * theirs.norm()


def test_stacked_runs_repeat_and_resume_whatever_runs_the_tasks(train, tmp_path, monkeypatch):
    sizes, original = [], client.train_stacked
    monkeypatch.setattr(client, "train_stacked", lambda *a: sizes.append(len(a[2])) or original(*a))
    tiny = [*TINY, "clients.within_domains=false"]
    train(tmp_path / "whole", *tiny, "workers=3", recipe="fedavg")
    assert max(sizes) >= stacking.FEWEST
    train(tmp_path / "parts", *tiny, "rounds=1", "workers=1", recipe="fedavg")
    train(tmp_path / "parts", *tiny, "workers=1", "tasks=true", recipe="fedavg")
    assert weights_of(tmp_path / "parts") == weights_of(tmp_path / "whole")
    assert all(len(each.cohort) == 20 for each in RunFolder(tmp_path / "whole").manifests())


@pytest.mark.parametrize(
    ("device", "assignment", "dtype"),
    [
        ("cpu", "speed.precision=bfloat16", torch.bfloat16),
        ("cpu", "speed.precision=auto", torch.float16),  # as on a GPU that lacks bfloat16
        pytest.param("cuda", "speed.precision=auto", None, marks=CUDA),
        pytest.param("cuda", "speed.compile=true", None, marks=CUDA),
    ],
)
def test_mixed_precision_learns_and_keeps_weights_in_float32(
    shares, monkeypatch, device, assignment, dtype
):
    if dtype == torch.float16:
        monkeypatch.setattr(acceleration, "reduced_precision", lambda *_: dtype)
    given = ["training.epochs=6", "training.batch_size=12"]
    settings = resolve(["demo", "fedavg"], None, [*given, assignment])
    mixed = trained(settings, shares[0], torch.device(device))
    monkeypatch.undo()
    plain = trained(resolve(["demo", "fedavg"], None, given), shares[0])
    assert (mixed.logits(shares[0].pixels).argmax(1).numpy() == shares[0].labels).mean() > 0.8
    assert mixed.weights()["head.weight"].dtype == torch.float32
    assert not torch.equal(mixed.weights()["head.weight"], plain.weights()["head.weight"])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=CUDA)])
def test_pixels_on_the_device_are_the_same_pixels(shares, monkeypatch, device):
    monkeypatch.setattr(acceleration, "UPLOAD_ROWS", 50)
    view, device, rows = shares[0].pixels, torch.device(device), np.array([3, 1])
    assert np.array_equal(acceleration.upload(view.whole, device).cpu(), view.whole)
    assert np.array_equal(acceleration.fetch(view, rows, device).cpu(), view[rows])


def test_clients_and_batches_go_to_the_gpu_that_is_free(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    cuda = torch.device("cuda")
    with hardware.least_busy(cuda) as first, hardware.least_busy(cuda) as second:
        assert (first.index, second.index) == (0, 1)
    copies = [Diffusion(resolve(["demo"]).generator, CPU) for _ in range(2)]
    orders, both = (
        [Order(label="", prompt="a red one", seed=1, serial=0)],
        threading.Barrier(2, timeout=60),
    )
    expected, drawn = copies[0].draw(orders), []
    for each in copies:
        each.draw = lambda orders, draw=each.draw: (both.wait(), draw(orders))[1]
    several = Several(copies)
    other = threading.Thread(target=lambda: drawn.append(several.draw(orders)))
    other.start()
    drawn.append(several.draw(orders))
    other.join()
    assert drawn == [expected, expected]


def test_help_and_settings_errors_load_no_heavy_library():
    script = (
        "import sys, fedfill_cli.main as cli\n"
        "sys.argv = 'fedfill run --preset demo --set ronuds=3 --out unused'.split()\n"
        "try: cli.main()\n"
        "finally: print(*{'torch', 'prefect', 'numpy', 'pandas', 'dvc'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (2, "")


def test_a_run_with_nothing_to_show_starts_no_server(train, small, tmp_path, monkeypatch):
    train(tmp_path / "shown", "subflows=true", recipe="fedavg")
    monkeypatch.setattr(subprocess, "Popen", None)
    settings = resolve(["demo", "fedavg"], None, [*small, "history.enabled=false"])
    with temporary_settings({PREFECT_API_URL: None}):
        launch_run(settings, str(tmp_path / "alone"), set_aside=False, fork=None)
    assert weights_of(tmp_path / "alone") == weights_of(tmp_path / "shown")
    assert (tmp_path / "alone/report.html").exists()
