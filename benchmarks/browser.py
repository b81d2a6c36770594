"""The pool browser's time to its first screen, at 1,000 images and at 100,000."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Browser, sync_playwright

from fedfill.apps.browser.grid import PAGE_SIZE
from fedfill.base.progress import track
from fedfill.data.classes import ClassMap
from fedfill.data.holdings import Holdings
from fedfill.modalities.image.decoding import to_png
from fedfill.modalities.image.digits import NAMES
from fedfill.runs.pool.samples import Sample, write_samples
from fedfill.runs.records import PoolChange, RoundRecord, RunRecord
from fedfill.runs.run_folder import MANIFEST_FILE, RUN_FILE, RunFolder
from fedfill.settings import resolve
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin
from fedfill.synthesis.prompts.writing import Caption, Prompt
from fedfill_cli.terminal import show_table

SIZES = (1_000, 100_000)
ROUNDS = 20
REPEATS = 5
CLIENTS = [f"client-{index:02}" for index in range(20)]
STAGES = ("command to first screen", "page load to first screen", "slider to new screen")
SCREEN_SHOWS = f"""round => document.body.innerText.includes('After round ' + round + '\\n')
    && [...document.querySelectorAll('.tile img')].filter(i => i.naturalWidth).length
       == {PAGE_SIZE}"""


def make_run(folder: RunFolder, images: int) -> None:
    """Noise, which does not compress, under distinct prompts. No image ever leaves the pool."""
    random, origin = np.random.default_rng(0), Origin(backend="gallery", model="noise")
    clients = dict.fromkeys(CLIENTS, Holdings(domains=[], train=[], validation=0))
    classes = ClassMap(names=NAMES)
    folder.save(
        RUN_FILE,
        RunRecord(
            kind="image-classifier",
            id="",
            classes=classes,
            clients=clients,
            images_skipped=0,
            inputs={},
            code="",
        ),
    )
    folder.save_settings(resolve(["demo"]))
    for number in track(range(1, ROUNDS + 1), f"Making {images:,} images"):
        cohort, samples = random.choice(CLIENTS, 4, replace=False).tolist(), []
        for serial in range(images // ROUNDS):
            label = NAMES[serial % len(NAMES)]
            text = f"digit {label}, in style {serial} of round {number}"
            captions = [Caption(client=client, text=text) for client in cohort]
            prompt = Prompt(label=label, text=text, author="model", captions=captions)
            png = to_png(Image.fromarray(random.integers(256, size=(32, 32, 3), dtype=np.uint8)))
            order = Order(label=label, prompt=text, seed=serial, serial=serial)
            samples.append(Sample.of(Drawing(content=png), "image", prompt, order, origin, number))
        write_samples(folder, number, samples, "image")
        added = {sample.id: sample.label for sample in samples}
        manifest = RoundRecord(
            round=number, cohort=cohort, excluded={}, skipped=False, accuracy=0, seconds=0,
            seconds_by_step={},
            pool=PoolChange(added=added, delivered={client: list(added) for client in cohort}),
        )  # fmt: skip
        folder.round(number).save(MANIFEST_FILE, manifest)


def time_screens(browser: Browser, run: Path) -> tuple[float, float, float]:
    command = [sys.executable, "-m", "fedfill_cli", "pool", "browse", str(run)]
    page, started = browser.new_page(), time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(iter(server.stdout or [])).split()[-1]
            opened = time.perf_counter()
            page.goto(address)
            page.wait_for_function(SCREEN_SHOWS, arg=ROUNDS)
            shown = time.perf_counter()
            page.get_by_role("slider", name="Round", exact=True).press("ArrowLeft")
            page.wait_for_function(SCREEN_SHOWS, arg=ROUNDS - 1)
            return shown - started, shown - opened, time.perf_counter() - shown
        finally:
            page.close()
            server.kill()


def main() -> None:
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        runs = [Path(home) / str(size) for size in SIZES]
        for run, size in zip(runs, SIZES, strict=True):
            make_run(RunFolder(run), size)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times = np.array([[time_screens(browser, run) for run in runs] for _ in range(REPEATS)])
    rows = []
    for index, stage in enumerate(STAGES):
        small, large = times[:, :, index].T
        cells = [
            f"{statistics.median(t):.2f} ({t.min():.2f} to {t.max():.2f})" for t in (small, large)
        ]
        rows.append((stage, *cells, f"{statistics.median(large) / statistics.median(small):.2f}"))
    show_table(("seconds", *(f"{size:,} images" for size in SIZES), "ratio"), rows)


if __name__ == "__main__":
    main()
