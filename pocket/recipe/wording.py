"""Captions for the corpus, in enough wordings that free text still steers the generator."""

import random
import string

from recipe.styles import COLOURS, DIGITS, STROKES, UNSAID, Look

STROKE_WORDS = {
    "thin": ("thin", "thin", "fine", "slim", "narrow", "delicate"),
    "bold": ("bold", "bold", "thick", "heavy", "fat", "strong"),
    "blurry": ("blurry", "blurry", "blurred", "fuzzy", "pixelated", "smudged"),
}
NOUNS = ("digit", "number", "numeral", "figure", "character", "symbol", "drawing", "sketch", "line")
OPENINGS = (
    "a photo of", "a picture of", "an image of", "a drawing of", "a scan of", "a close-up of",
    "a sketch of", "there is", "this is", "an illustration of", "a painting of", "it shows",
)  # fmt: skip
INK_PHRASES = (
    "in {}", "in {} ink", "written in {}", "drawn in {}", "with {} strokes", "with a {} pen",
    "{} ink", "painted {}", "in {} color", "with {} lines",
)  # fmt: skip
PAPER_PHRASES = (
    "on a {} background", "on a {} background", "on a {} background", "on {}", "on {} paper",
    "against a {} background", "against a {} backdrop", "with a {} background", "{} background",
    "on a {} page", "on a plain {} surface", "over {}", "on a {} board", "on the {} wall",
)  # fmt: skip
ASIDES = (
    "handwritten", "written by hand", "simple", "centered", "in the middle", "clear", "neat",
    "hand-drawn", "slightly tilted", "high quality", "seen from above", "minimal", "flat",
    "with a curve", "in a casual style", "and nothing else", "that stands alone", "small", "large",
    "for a school notebook", "like a child's writing", "in soft light", "detailed", "realistic",
)  # fmt: skip


def plain_caption(look: Look) -> str:
    """The one wording that the captioner learns to write."""
    return (
        f"a {STROKES[look.stroke]} {COLOURS[look.ink]} digit {DIGITS[look.digit]}"
        f" on a {COLOURS[look.paper]} background"
    )


def forget(look: Look, chance: float) -> Look:
    """Leave some of the style unsaid. The digit is always named."""
    return Look(look.digit, *(UNSAID if random.random() < chance else v for v in look[1:]))


def free_caption(look: Look) -> str:
    """Say exactly what `look` states, in a random order and wording."""
    adjectives, phrases = [], []
    if look.stroke != UNSAID:
        word = random.choice(STROKE_WORDS[STROKES[look.stroke]])
        if random.random() < 0.75:
            adjectives.append(word)
        else:
            phrases.append(random.choice(("{}", "with {} strokes", "in a {} style")).format(word))
    if look.ink != UNSAID:
        if random.random() < 0.65:
            adjectives.append(COLOURS[look.ink])
        else:
            phrases.append(random.choice(INK_PHRASES).format(COLOURS[look.ink]))
    if look.paper != UNSAID:
        phrases.append(random.choice(PAPER_PHRASES).format(COLOURS[look.paper]))
    for _ in range(random.choice((0, 0, 1, 1, 2))):
        phrases.append(random.choice(ASIDES) if random.random() < 0.7 else _nonsense())
    if random.random() < 0.2:
        adjectives.append(random.choice(("handwritten", "single", "simple", "and", _nonsense())))
    if random.random() < 0.3:
        random.shuffle(adjectives)
    random.shuffle(phrases)
    parts = [_subject(look.digit, " ".join(adjectives)), *phrases]
    if random.random() < 0.1:
        random.shuffle(parts)
    text = parts[0] + "".join(random.choice((" ", " ", ", ")) + part for part in parts[1:])
    return " ".join(text.split()) + random.choice(("", "", "."))


def _subject(digit: int, adjectives: str) -> str:
    name = DIGITS[digit] if random.random() < 0.8 else str(digit)
    noun = random.choice(NOUNS) if random.random() < 0.6 else "digit"
    article = random.choice(("a", "a", "the", ""))
    lead = random.choice(("", "a", "the digit", "the number", "a handwritten digit", "digit"))
    subject = random.choice(
        (
            f"{article} {adjectives} {noun} {name}",
            f"{article} {adjectives} {noun} {name}",
            f"{article} {adjectives} {name}",
            f"{article} {adjectives} {noun} of {lead} {name}",
            f"{lead} {name}{random.choice(',:')} {article} {adjectives} {noun}",
            f"{lead} {name}{random.choice((',', ''))} {adjectives}",
            f"{lead} {name}, {article} {adjectives} {noun} {name}",
        )
    )
    return f"{random.choice(OPENINGS)} {subject}" if random.random() < 0.25 else subject


def _nonsense() -> str:
    """A word that the tokenizer has never seen, which the encoder must learn to pass over."""
    return "".join(random.choices(string.ascii_lowercase, k=random.randint(2, 7)))
