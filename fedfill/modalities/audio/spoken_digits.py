"""Six made-up speakers, so that speech can be tried without a data set. They are no evidence."""

from itertools import product

from fedfill.base.progress import track
from fedfill.data.entry import Entry
from fedfill.modalities.audio import waves
from fedfill.modalities.audio.voices import ENDINGS, Manner, Voices

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
VOICES = {"ljspeech": "en_US-ljspeech-medium", "john": "en_US-john-medium"}
PITCHES = {"low": 0.8, "middle": 1.0, "high": 1.25}
SPEEDS = (1.1, 1.4)


def spoken_digits() -> list[Entry]:
    voices, entries = Voices(VOICES.values()), []
    takes = list(product(VOICES, PITCHES, WORDS, SPEEDS, ENDINGS))
    for number, (voice, pitch, word, speed, ending) in enumerate(track(takes, "Speaking")):
        manner = Manner(voice=VOICES[voice], speed=speed, pitch=PITCHES[pitch], ending=ending)
        clip = waves.to_wav(waves.from_samples(*voices.say(word, manner)))
        entries.append(Entry(f"spoken digit {number}", clip, word, f"{voice}-{pitch}"))
    return entries
