"""Runs on audio, with a real Piper voice and a real, tiny text-to-audio pipeline."""

import json
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from fedfill import InputError, Pool
from fedfill.data.parquet import write_parquet
from fedfill.data.sources import list_entries
from fedfill.engine.admission import open_run
from fedfill.modalities.audio import spoken_digits, waves
from fedfill.modalities.audio.voices import Manner
from fedfill.modalities.registry import AUDIO
from fedfill.runs.run_folder import RunFolder
from fedfill.settings import resolve
from fedfill.settings.audio import SpeechSettings
from fedfill.synthesis.generators.drawing import Order
from fedfill.synthesis.generators.sounds import SoundDiffusion
from fedfill.synthesis.generators.speech import Speech
from flows.run import execute
from tests.consortium import MEETING
from tests.helpers import (
    SITES,
    as_options,
    browsing,
    page_at,
    weights_of,
    write_folders,
)
from tests.scores import right_of_all

VOICE = "en_US-john-medium"
WORDS = ("one", "six", "zero")


@pytest.fixture(scope="module")
def clips():
    """The demo's speakers, cut down to three."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spoken_digits, "WORDS", WORDS)
        patch.setattr(spoken_digits, "VOICES", {"john": VOICE})
        patch.setattr(spoken_digits, "SPEEDS", (1.2,))
        entries = list_entries("demo:speech", AUDIO)
    names = dict(zip(dict.fromkeys(entry.domain for entry in entries), SITES, strict=False))
    return [replace(entry, domain=names[entry.domain]) for entry in entries]


@pytest.fixture(scope="module")
def quick(clips, tmp_path_factory):
    write_parquet(clips, file := tmp_path_factory.mktemp("clips") / "clips.parquet", AUDIO)
    return [
        *(
            f"data.train={file}",
            f"speech.voices=[{VOICE}]",
            "device=cpu",
            "subflows=false",
            "tasks=false",
        ),
        *("rounds=2", "clients.per_round=3", "clients.classes_kept=2", "history.enabled=false"),
        *("warm_start.images=12", "warm_start.steps=40", "flick.images_per_class=1"),
    ]


@pytest.fixture(scope="module")
def listen(prefect_api, quick):
    def listen(out, recipe, *assignments):
        chosen = resolve(["spoken-digits", *recipe.split()], assignments=[*quick, *assignments])
        with open_run(chosen, out, set_aside=False) as run:
            return execute(run)

    return listen


@pytest.fixture(scope="module")
def spoken_run(listen, tmp_path_factory):
    listen(out := tmp_path_factory.mktemp("runs") / "spoken", "gpt-fl", "history.enabled=true")
    return out


@pytest.fixture(scope="module")
def sound_model(tmp_path_factory):
    from diffusers import AudioLDMPipeline, AutoencoderKL, DDIMScheduler, UNet2DConditionModel
    from transformers import (
        AutoTokenizer,
        ClapTextConfig,
        ClapTextModelWithProjection,
        SpeechT5HifiGan,
        SpeechT5HifiGanConfig,
    )

    from fedfill.base.model_files import locate

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(locate("pocket:diffusion/tokenizer"))
    sizes = {"hidden_size": 8, "intermediate_size": 8, "projection_dim": 8}
    text = ClapTextConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, num_attention_heads=1, **sizes
    )
    vocoder = SpeechT5HifiGanConfig(
        model_in_dim=8,
        sampling_rate=8000,
        upsample_initial_channel=16,
        upsample_rates=[4, 4],
        upsample_kernel_sizes=[8, 8],
        initializer_range=0.1,
    )
    narrow = {"block_out_channels": (8,), "norm_num_groups": 4, "layers_per_block": 1}
    pipeline = AudioLDMPipeline(
        AutoencoderKL(in_channels=1, out_channels=1, **narrow),
        ClapTextModelWithProjection(text),
        tokenizer,
        UNet2DConditionModel(
            sample_size=8,
            down_block_types=("DownBlock2D",),
            up_block_types=("UpBlock2D",),
            cross_attention_dim=8,
            class_embed_type="simple_projection",
            projection_class_embeddings_input_dim=8,
            **narrow,
        ),
        DDIMScheduler(),
        SpeechT5HifiGan(vocoder),
    )
    pipeline.save_pretrained(folder := tmp_path_factory.mktemp("sound-model"))
    return [f"generator.model={folder}", "generator.backend=diffusers", "generator.steps=2"]


def test_speed_and_pitch_are_heard_and_each_leaves_the_other_alone():
    speech = Speech(SpeechSettings(voices=(VOICE,)))

    def length_and_height(speed, pitch):
        manner = Manner(voice=VOICE, speed=speed, pitch=pitch, ending=".")
        wave = waves.decode(speech.say("a warm yellow morning in rome", manner).content)
        power = np.abs(np.fft.rfft(wave)) ** 2
        return np.array([len(wave), np.average(np.fft.rfftfreq(len(wave)), weights=power)])

    plain = length_and_height(1, 1)
    assert length_and_height(0.7, 1) / plain == pytest.approx([1.4, 1], abs=0.17)
    assert length_and_height(1, 1.4) / plain == pytest.approx([1, 1.4], abs=0.17)


def test_without_piper_the_message_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(InputError, match=r"GPL.*\[speech\]"):
        Speech(SpeechSettings())


def test_a_warm_start_from_speech_teaches_the_words_and_keeps_its_clips(spoken_run, tmp_path):
    summary, table = RunFolder(spoken_run).summary(), pd.read_parquet(spoken_run / "pool")
    assert summary["warm_start"]["test_accuracy"] > 0.8
    assert table["label"].value_counts().tolist() == [4, 4, 4]
    assert len({(each["speed"], each["pitch"]) for each in table["manner"]}) == 12
    assert (table["prompt"] == table["label"]).all()

    pool, first = Pool(spoken_run), table.iloc[0]
    assert pool.redraw(first["id"]).content == first["audio"]["bytes"]
    assert f"by {VOICE}" in repr(pool.show(first["id"]))
    assert pool.pictures(pool.images())._repr_html_().count("<audio") == 12
    assert "<audio" in (spoken_run / "report.html").read_text()
    for layout in ("folders", "parquet"):
        pool.export(tmp_path / layout, format=layout)
        exported = list_entries(str(tmp_path / layout), AUDIO)
        assert sorted(entry.label for entry in exported) == sorted(table["label"])
    with pytest.raises(InputError, match="the pool holds clips"):
        pool.audit()


def test_best_hears_words_through_whisper_and_has_the_short_ones_spoken(listen, fedfill, tmp_path):
    summary = listen(run := tmp_path / "run", "best", "audio.seconds=1")
    assert (summary["method"], summary["synthetic"]["samples"]) == ("frozen+best", 12)
    assert summary["accuracy"] > 0.8
    assert "<audio" in (run / "report.html").read_text()
    assert fedfill("export-onnx", run, tmp_path / "model.onnx")[0] == 0


def test_the_browser_plays_a_clip(spoken_run):
    with browsing(spoken_run) as address, page_at(address) as page:
        player = page.locator("audio").first
        player.evaluate("audio => audio.play()", timeout=90_000)
        page.wait_for_function("document.querySelector('audio').ended")
        assert player.evaluate("audio => audio.currentTime") > 0.1
        assert (page.locator("audio").count(), page.get_by_text("Audit now").is_visible()) == (
            12,
            False,
        )


def test_the_exported_model_reads_folders_and_names_bad_clips(
    spoken_run, clips, quick, fedfill, tmp_path
):
    root = write_folders(tmp_path / "clips", clips, domains=True, suffix=".WAV")
    as_sites = "--set", "data.upper_folders=sites"
    scored = json.loads(fedfill("evaluate", spoken_run, root, *as_sites, "--json")[1])
    predicted = json.loads(fedfill("predict", spoken_run, root, "--json")[1])
    right = [each["label"] == each["path"].split("/")[-2] for each in predicted]
    assert right_of_all(scored) == (sum(right), 45)

    (root / "chalk/one/half.wav").write_bytes(clips[0].content[:3000])
    (root / "scan/six/mute.wav").write_bytes(waves.to_wav(np.zeros(8000, np.float32)))
    options = as_options([*quick, f"data.train={root}", "data.upper_folders=sites"])
    status, _, complaint = fedfill("check", "--preset", "speech", *options)
    assert (status, "half.wav: cut short" in complaint, "mute.wav: silent" in complaint) == (
        2,
        True,
        True,
    )


def test_compensation_over_real_sites_ends_with_the_bytes_of_the_simulation(
    listen, consortium, quick, always_weak, fedfill, tmp_path
):
    listen(tmp_path / "simulated", "tuned flick")
    (first, second) = RunFolder(tmp_path / "simulated").manifests()
    assert [len(ids) for ids in first.pool.delivered.values()] == [3, 3, 3]
    assert second.synthetic_share > 0
    assert "summarise" not in first.seconds_by_step

    fedfill("site-data", tmp_path / "split", "--preset", "spoken-digits", *as_options(quick))
    for data in (tmp_path / "split/sites").iterdir():
        consortium.site(data.name, data, split={"validation": 0.2})
    classes = f"data.classes={json.dumps(dict.fromkeys(WORDS))}"
    listen(tmp_path / "real", "tuned flick", *MEETING, classes)
    assert weights_of(tmp_path / "real") == weights_of(tmp_path / "simulated")


def test_a_text_to_audio_pipeline_fills_the_pool(listen, sound_model, tmp_path):
    listen(tmp_path / "run", "gpt-fl", *sound_model, "generator.seconds=0.05", "rounds=1")
    pool = Pool(tmp_path / "run")
    clips = pool.images()
    assert (len(clips), set(clips["seconds"])) == (12, {0.05})
    assert clips["guidance"].nunique() > 1
    assert len(waves.decode(pool.show(clips["id"][5]).content)) == 0.05 * waves.RATE
    assert pool.redraw(clips["id"][5]).same


def test_each_sound_has_its_own_seed_and_a_picture_model_is_refused(sound_model):
    settings = resolve(["speech"], assignments=[*sound_model, "generator.seconds=0.05"]).generator
    orders = [Order(label="one", prompt="one", seed=seed, serial=0) for seed in (1, 2, 1)]
    first, other, again = SoundDiffusion(settings, torch.device("cpu")).draw(orders)
    assert waves.decode(first.content) == pytest.approx(waves.decode(again.content), abs=1e-3)
    assert waves.decode(first.content) != pytest.approx(waves.decode(other.content), abs=1e-3)
    with pytest.raises(InputError, match="makes no sound"):
        SoundDiffusion(resolve(["demo"]).generator, torch.device("cpu"))
