"""The models' hashes after a tiny run of every recipe, base algorithm and modality.

Record them before a change that should alter no result, and compare after it, on the same machine:

    python -m benchmarks.fingerprints before.json
    python -m benchmarks.fingerprints after.json --against before.json
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fedfill.data.parquet import write_parquet
from fedfill.modalities.audio.spoken_digits import spoken_digits
from fedfill.modalities.image.digits import handwritten_digits
from fedfill.modalities.registry import AUDIO, IMAGE
from fedfill_cli.main import main as fedfill

CLASSES = ("zero", "one", "seven")
COMMON = "device=cpu rounds=3 threads=1 subflows=false tasks=false history.enabled=false"
CLASSIFYING = (
    "data.classes=null data.classes={zero:,one:,seven:} data.validation_fraction=0.3"
    " clients.per_round=2 training.epochs=1 flick.images_per_class=2 prompts.writer=template"
    " warm_start.images=30 warm_start.steps=40 rehearsal.steps=3"
)
# By modality: its task, and what shrinks it.
TASKS = {
    "image": (
        "demo",
        f"{CLASSIFYING} clients.count=4 clients.within_domains=false generator.steps=4",
    ),
    "audio": ("spoken-digits", f"{CLASSIFYING} warm_start.images=9"),
    "text": (
        "bbh",
        "rounds=1 clients.count=2 clients.per_round=2 fedtextgrad.steps=1 fedtextgrad.batch_size=2"
        " prompts.model=HuggingFaceTB/SmolLM2-135M-Instruct fedtextgrad.answer_tokens=12"
        " fedtextgrad.critic_tokens=24 data.validation_fraction=0.3",
    ),
}
ALGORITHMS = ("fedprox", "feddyn", "fednar", "scaffold", "fedavgm", "fedadam", "fedbn", "robust")
# A modality, then presets and settings. `private` draws secret noise, and so has no hash.
EVERYWHERE = [
    *(f"image {each}" for each in ("fedavg", "tuned", "flick", "gpt-fl", "best", "hpfl", "fedmgp")),
    *(f"image fedavg {each}" for each in ALGORITHMS),
    "image tuned flick flick.fine_tune=false prompts.writer=transformers",
    "image best flick flick.fine_tune=false",
    "image best warm_start.guarded=false warm_start.captions=true rehearsal.client_images=8",
    "image fedmgp fedmgp.modalities=both fedmgp.selection=sampled fedmgp.length=2",
    "image frozen model.image_size=28",
    "audio tuned",
    "audio best model.name=small-audio warm_start.guarded=false",
    "audio flick flick.fine_tune=false",
    "text fedtextgrad",
]
SIMULATED_ONLY = [
    *(f"image {each}" for each in ("local", "central", "promptfl", "clip-local", "best hpfl")),
    "image tuned stopping.patience=1 hpfl.enabled=true hpfl.selection=server",
    "image fedavg clients.partition=iid clients.per_round=4",
    "image tuned model.name=test_resnet model.pretrained=false",
]
POLICY = """\
captions: {send: true}
sums: {send: true}
markers: {send: true}
language_model: {send: true}
least_count: 1
secure: {required: false, least_partners: 1, repeats: true}
split: {validation: 0.3, test: 0}
"""
FEDFILL = [sys.executable, "-m", "fedfill_cli"]


def write_data(kind: str, home: Path) -> Path:
    file = home / ("text.jsonl" if kind == "text" else f"{kind}.parquet")
    if kind == "text":
        sums = ({"input": f"What is {n} + {n % 7}?", "target": n + n % 7} for n in range(24))
        file.write_text("\n".join(map(json.dumps, sums)))
    elif kind == "audio":
        write_parquet([e for e in spoken_digits() if e.label in CLASSES], file, AUDIO)
    else:
        seen: Counter[tuple[str, str]] = Counter()
        digits = []
        for entry in handwritten_digits():
            seen[entry.label, entry.domain] += 1
            digits += [entry] * (entry.label in CLASSES and seen[entry.label, entry.domain] <= 24)
        write_parquet(digits, file, IMAGE)
    return file


def options_of(case: str, data: Path) -> list[str]:
    kind, *words = case.split()
    task, shrinking = TASKS[kind]
    presets = [task, *(word for word in words if "=" not in word)]
    settings = [*COMMON.split(), *shrinking.split(), *(word for word in words if "=" in word)]
    settings = [each.replace(":", ": ") for each in settings] + [f"data.train={data}"]
    return [*(f"--preset={name}" for name in presets), *(f"--set={each}" for each in settings)]


def call(*arguments: str) -> None:
    sys.argv = ["fedfill", *arguments]
    with suppress(SystemExit):
        fedfill()


def fingerprint(options: list[str], out: Path) -> str:
    call("run", *options, f"--out={out}")
    files = [out / "model" / name for name in ("model.safetensors", "prompt.txt")]
    if not (out / "summary.json").exists():
        return "failed"
    texts = sorted(out.glob("rounds/*/prompts.json")) if files[1].exists() else []
    content = [file.read_bytes() for file in files if file.exists()]
    content += [json.loads(file.read_bytes())["after"].encode() for file in texts]
    return hashlib.sha256(b"".join(content)).hexdigest()[:16]


@contextmanager
def two_sites(kind: str, data: Path, home: Path) -> Iterator[list[str]]:
    """Each in a process of its own. A folder serves as the exchange."""
    call("site-data", str(home), *options_of(kind, data))
    (policy := home / "policy.yaml").write_text(POLICY)
    with ExitStack() as processes:
        for own in sorted((home / "sites").iterdir())[:2]:
            command = [
                *FEDFILL,
                "site",
                f"--name={own.name}",
                f"--data={own}",
                f"--policy={policy}",
            ]
            command += [f"--exchange={home}/exchange", f"--home={home}/site-{own.name}"]
            state = {"XDG_STATE_HOME": str(home / "state")}
            site = subprocess.Popen(command, env=os.environ | state, stderr=subprocess.DEVNULL)
            processes.enter_context(site)
            processes.callback(site.kill)
        test = next(home.glob("test.*"))
        yield [f"--set={each}" for each in (f"sites.exchange={home}/exchange", f"data.test={test}")]


def fingerprints(home: Path, only: str) -> Iterator[tuple[str, str]]:
    def out(name: str) -> Path:
        return home / "runs" / name.replace(" ", "_").replace("/", "_")

    for kind in TASKS:
        wanted = [c for c in (*EVERYWHERE, *SIMULATED_ONLY) if c.startswith(kind) and only in c]
        if not wanted:
            continue
        data = write_data(kind, home)
        for case in wanted:
            yield case, fingerprint(options_of(case, data), out(case))
        if shared := [case for case in wanted if case in EVERYWHERE]:
            with two_sites(kind, data, home / kind) as over_sites:
                for case in shared:
                    options = [*options_of(case, data), *over_sites, "--set=clients.quorum=2"]
                    yield (name := f"{case}, over sites"), fingerprint(options, out(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="for the hashes, as JSON")
    parser.add_argument("--against", type=Path, help="an earlier one")
    parser.add_argument("--only", default="", help="the cases that hold this text")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (home := options.keep or Path(scratch)).mkdir(exist_ok=True)
        found = dict(fingerprints(home.resolve(), options.only))
    options.out.write_text(json.dumps(found, indent=1))
    before = json.loads(options.against.read_text()) if options.against else found
    odd = [case for case, own in found.items() if own == "failed" or own != before.get(case)]
    print(*(f"{case}: {before.get(case)}, and now {found[case]}" for case in odd), sep="\n")
    print(f"{len(found) - len(odd)} of {len(found)} runs are in order.")
    sys.exit(bool(odd))


if __name__ == "__main__":
    main()
