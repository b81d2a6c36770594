"""Reading the answer out of a solver's reply."""

import re
from decimal import Decimal

NUMBER = re.compile(
    r"(?:(?<![\w)])-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?", re.ASCII
)
DECIMAL_COMMA = re.compile(r"-?(?:\d{1,3}(?:\.\d{3})+|\d+),\d+", re.ASCII)
ANSWER_LINE = re.compile(r"\banswer[*_\s]*(?::|is\b:?)[*_\s]*(.+)", re.IGNORECASE)


def answer_line(reply: str) -> str | None:
    return lines[-1] if (lines := ANSWER_LINE.findall(reply)) else None


def parse_number(reply: str) -> Decimal | None:
    """The number on the answer line, or without such a line the reply's last."""
    reply = reply.replace("\N{MINUS SIGN}", "-").replace("-$", "-")
    line = answer_line(reply)
    numbers = NUMBER.findall(line.rpartition("=")[2]) if line else NUMBER.findall(reply)[-1:]
    return Decimal(numbers[0].replace(",", "")) if numbers else None


def matches(reply: str, target: str) -> bool:
    if NUMBER.fullmatch(target):
        return parse_number(reply) == parse_number(target)
    line = answer_line(reply) or reply.strip().rpartition("\n")[2]
    if DECIMAL_COMMA.fullmatch(target):  # 2,5 is a number, or else two: either reply is right
        as_typed = DECIMAL_COMMA.search(line.rpartition("=")[2].replace(", ", ","))
        number = Decimal(target.replace(".", "").replace(",", "."))
        return parse_number(reply) == number or bool(as_typed and as_typed[0] == target)
    first_clause = re.split(r"[,.;:!]\s", line)[0]
    return _plain(target) in (_plain(line), _plain(first_clause))


def _plain(text: str) -> str:
    """Without case and wrapping marks, unless the answer consists of marks."""
    words = " ".join(text.casefold().split())
    return words.strip("*_`\"'.!()[] ") or words
