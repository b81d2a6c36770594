"""Reading clips, their features, and the audio classifier."""

import io

import numpy as np
import pytest
import soundfile
import torch

from fedfill import InputError
from fedfill.data.entry import UnreadableError
from fedfill.data.partition import partition
from fedfill.modalities.audio import waves
from fedfill.modalities.audio.augmentation import AudioAugmenter
from fedfill.modalities.audio.medium import Clips
from fedfill.modalities.audio.network import SmallAudio, standardise
from fedfill.modalities.audio.spectrograms import log_mel, to_levels
from fedfill.settings import resolve
from fedfill.settings.audio import AudioSettings
from fedfill.settings.federation import ClientSettings
from fedfill.settings.learning import Augmentation

CLIPS = Clips(resolve(["spoken-digits", "tuned"]).audio)


def chirp(seconds=0.5, rate=waves.RATE):
    times = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * (300 + 1500 * times / seconds) * times)).astype(np.float32)


def saved(samples, rate=waves.RATE, kind="WAV", subtype=None):
    soundfile.write(stream := io.BytesIO(), samples, rate, subtype, format=kind)
    return stream.getvalue()


def as_batch(*levels):
    return torch.from_numpy(np.stack(levels)).permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize(
    ("rate", "channels", "kind", "subtype"),
    [
        (8000, 1, "WAV", "PCM_U8"),
        (8000, 1, "WAV", "ULAW"),
        (44100, 2, "WAV", "PCM_24"),
        (96000, 6, "WAVEX", "FLOAT"),
        (22050, 2, "FLAC", "PCM_24"),
        (44100, 2, "OGG", "VORBIS"),
        (48000, 1, "OGG", "OPUS"),
    ],
)
def test_any_rate_depth_and_channel_count_gives_the_same_sound(rate, channels, kind, subtype):
    samples = np.tile(chirp(rate=rate)[:, None], channels)
    assert np.corrcoef(waves.decode(saved(samples, rate, kind, subtype)), chirp())[0, 1] > 0.98


def test_a_wav_that_was_written_into_a_pipe_is_whole():
    whole = saved(chirp())
    piped = whole[:4] + b"\xff" * 4 + whole[8:40] + b"\xff" * 4 + whole[44:]
    assert CLIPS.read(piped)[1] == CLIPS.read(whole)[1]


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG"])
def test_half_a_file_is_damaged(kind):
    whole = saved(chirp(20), kind=kind)
    with pytest.raises(UnreadableError, match=r"cut short|damaged"):
        waves.decode(whole[: len(whole) // 2])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "empty"),
        (lambda: b"a note to self", "not a sound"),
        (lambda: saved(np.zeros(0)), "silent"),
        (lambda: saved(np.full(8000, 0.25)), "silent"),
        (lambda: saved(chirp() * np.nan, subtype="FLOAT"), "not a number"),
        (lambda: saved(np.zeros(601_000), 1000, "FLAC"), "limit of 600 s"),
    ],
)
def test_a_bad_clip_is_named_for_what_it_is(content, cause):
    with pytest.raises(UnreadableError, match=cause):
        waves.decode(content())


@pytest.mark.parametrize(("seconds", "frames"), [(1, 101), (5, 501)])
@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_centred_frames_give_the_papers_shapes(seconds, frames):
    assert log_mel(chirp(seconds), AudioSettings()).shape == (frames, 128)


def test_loudness_and_silence_around_a_word_change_little_and_a_long_clip_keeps_its_sound():
    plain, quiet = to_levels(chirp(), CLIPS.settings), to_levels(chirp() / 50, CLIPS.settings)
    assert np.abs(plain.astype(int) - quiet).max() <= 1
    late = np.pad(chirp(), (48_000, 16_000))
    assert (to_levels(late, CLIPS.settings)[:, 0] > 0).sum() in range(51, 56)
    untrimmed = to_levels(late, CLIPS.settings.model_copy(update={"trim_decibels": None}))
    assert (untrimmed.max(axis=1) > 200).sum() >= 50


def test_each_band_is_standardised_over_the_clips_own_frames():
    levels = as_batch(to_levels(chirp(0.3), CLIPS.settings))[:, 0]
    levels[0, :31, -1] = 0.3  # a band in which nothing happens
    (values,), (frames,) = standardise(levels)
    assert (frames, values[31:].any(), values[:, -1].any()) == (31, False, False)
    assert values[:31, 10:20].mean(0).abs().max() < 1e-5
    assert values[:31, 10:20].std(0, correction=0).tolist() == pytest.approx([1] * 10, abs=1e-4)


def test_padding_has_no_effect_on_the_answer():
    network, levels = SmallAudio(3, 40), to_levels(chirp(0.3), CLIPS.settings)
    beside_a_long_one = network(as_batch(levels, to_levels(chirp(2), CLIPS.settings)))[:1]
    assert torch.allclose(network(as_batch(levels[:31])), beside_a_long_one, atol=1e-5)


def test_augmented_clips_differ_and_have_their_padding_at_the_end():
    strong = Augmentation(chance=1, shift=0.3, tempo=0.5, formant=0.3, hiss=0.6, masking=0.5)
    batch = as_batch(*[to_levels(chirp(seconds), CLIPS.settings) for seconds in (0.005, 0.4) * 8])
    changed = AudioAugmenter(strong, np.random.default_rng(0))(batch)
    heard = (changed[:, 0] > 0).int()
    assert heard[:, 0].all()
    assert (heard.diff(dim=1) <= 0).all()
    assert not heard.diff(dim=2).any()
    assert len(changed.unique(dim=0)) == 16


def test_six_speakers_keep_three_digits_each_and_all_ten_between_them():
    labels, speakers = np.tile(np.arange(10), 12), np.repeat(list("abcdef"), 20)
    shares = partition(labels, speakers, resolve(["spoken-digits"]).clients, seed=0)
    assert all(set(speakers[rows]) == {name} and len(rows) == 6 for name, rows in shares.items())
    assert set(np.bincount(labels[np.concatenate(list(shares.values()))], minlength=10)) == {2, 4}
    with pytest.raises(InputError, match="would hold 4 of the classes"):
        partition(labels, speakers, ClientSettings(partition="natural", classes_kept=1), seed=0)


@pytest.mark.parametrize(
    ("task", "assignment"),
    [("speech", "model.name=small-cnn"), ("demo", "generator.backend=piper")],
)
def test_parts_for_the_other_kind_are_refused(task, assignment):
    with pytest.raises(InputError, match=assignment.partition("=")[0]):
        resolve([task], assignments=[assignment])
