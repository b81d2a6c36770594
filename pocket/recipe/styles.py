"""What a corpus picture can look like."""

from typing import NamedTuple

SIZE = 32
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DARK = {
    "black": (10, 10, 10),
    "blue": (25, 50, 190),
    "red": (195, 25, 30),
    "green": (15, 115, 45),
    "purple": (110, 30, 150),
}
LIGHT = {
    "white": (245, 245, 245),
    "yellow": (245, 225, 60),
    "pink": (250, 170, 200),
    "cyan": (110, 230, 240),
}
RGB = DARK | LIGHT
COLOURS = tuple(RGB)
STROKES = ("thin", "bold", "blurry")


class Look(NamedTuple):
    """One picture's attributes, as indices into DIGITS, COLOURS, COLOURS and STROKES."""

    digit: int
    ink: int
    paper: int
    stroke: int


CHOICES = Look(len(DIGITS), len(COLOURS), len(COLOURS), len(STROKES))
UNSAID = -1
