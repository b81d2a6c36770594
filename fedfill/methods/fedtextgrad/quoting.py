"""Whether a prompt repeats a client's own examples."""

import re
import unicodedata
from collections.abc import Iterable

QUOTE_WORDS = 5
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
WORD = re.compile(r"[\u3040-\u9fff]|[^\W_\u3040-\u9fff]+")


def quotes(prompt: str, examples: Iterable[str], already_known: str) -> bool:
    """Five words in a row, or the whole of a shorter example, whatever their case or punctuation.

    Words that came from the server give nothing away by going back.
    """
    text, known = _spaced(_words(prompt)), _spaced(_words(already_known))
    for words in filter(None, map(_words, examples)):
        starts = range(max(1, len(words) - QUOTE_WORDS + 1))
        runs = (_spaced(words[start : start + QUOTE_WORDS]) for start in starts)
        if any(run in text and run not in known for run in runs):
            return True
    return False


def is_phrase(text: str) -> bool:
    """Whether an answer is long enough to be an example itself, unlike "yes" or "12"."""
    return len(_words(text)) >= QUOTE_WORDS


def _words(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _spaced(words: list[str]) -> str:
    return f" {' '.join(words)} "
