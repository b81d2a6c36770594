"""Questions with their answers. An entry's content is the question, and its label the answer."""

import hashlib
import json
import random
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from fedfill.base.errors import InputError
from fedfill.data import tables
from fedfill.data.classes import ClassMap
from fedfill.data.columns import GROUPINGS, Columns, header_test
from fedfill.data.dataset import Samples
from fedfill.data.entry import NO_DOMAIN, Entry, UnreadableError
from fedfill.data.files import File, locate
from fedfill.data.folders import unignored_files
from fedfill.data.listing import USUAL, Listing
from fedfill.data.modality import Modality, WrongKindError
from fedfill.data.names import SIDES
from fedfill.settings.data import DataSettings

MAX_QUESTION_CHARACTERS = 100_000
ONE_CLASS = ClassMap(names=("questions",))
NEEDED = ("question", "answer")
NAMES = {
    "question": ("input", "question", "problem"),
    "answer": ("target", "answer", "label"),
    **GROUPINGS,
    "site": ("task", *GROUPINGS["site"]),
}
DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")


def read_questions(source: str) -> Samples:
    return as_samples(question_listing(source).entries)


def question_listing(source: str, rules: DataSettings = USUAL) -> Listing:
    """In a folder, each file is a task."""
    listing = Listing(source, TEXT, rules, form="a table of questions")
    listing.entries = TEXT.demos[source]() if source in TEXT.demos else list(_entries(listing))
    if not listing.entries:
        raise WrongKindError(f"{source} holds no questions ({TEXT.formats}).")
    return listing


def as_samples(entries: list[Entry]) -> Samples:
    """In an order that depends only on their content."""
    digests = np.array([hashlib.sha256(question_of(e).encode()).hexdigest()[:32] for e in entries])
    domains = np.array([entry.domain for entry in entries])
    everything = Samples(np.zeros(len(entries), np.int64), domains, digests, np.array(entries))
    return everything[np.lexsort((domains, np.array([entry.label for entry in entries]), digests))]


def question_of(entry: Entry) -> str:
    assert isinstance(entry.content, bytes)
    return entry.content.decode()


def as_json_lines(entries: list[Entry]) -> bytes:
    has_sides = any(entry.side == "validation" for entry in entries)
    rows = (
        {"input": question_of(e), "target": e.label, "task": e.domain, "group": e.group}
        | ({"split": e.side} if has_sides else {})
        for e in entries
    )
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def made_up_questions() -> list[Entry]:
    """Sums in words, of which a language model with 360 million weights gets some right."""
    chance, entries = random.Random(0), []
    for number in range(250):
        things = chance.choice(("pens", "coins", "eggs", "cards", "stamps", "shells", "nails"))
        held, moved, boxes = chance.randint(40, 99), chance.randint(3, 39), chance.randint(2, 9)
        text, answer = chance.choice(
            (
                (f"A box holds {held} {things}, and I add {moved} more.", held + moved),
                (f"A box holds {held} {things}, and I take {moved} out.", held - moved),
                (f"I pour {boxes} bags of {moved} {things} into an empty box.", boxes * moved),
            )
        )
        text += f" How many {things} are in the box now?"
        entries.append(Entry(f"question {number}", text.encode(), str(answer)))
    return entries


def _entries(listing: Listing) -> Iterator[Entry]:
    files = _files(listing)
    if len({SIDES.get(file.stem.casefold()) for file in files} - {None}) > 1:
        raise InputError(
            f"{listing.source} holds both training and test files. Name one of the files."
        )
    for file in files:
        table = tables.read_table(file, header_test(NAMES, NEEDED, listing.rules.columns))
        if not table.header:
            listing.ignore("are empty files", file.url, is_sample=False)
            continue
        columns = Columns(table, listing, NAMES, NEEDED)
        questions, answers = ([*map(_composed, columns.text(role))] for role in NEEDED)
        _require_sound(table, questions, answers)
        # GSM8K's answers begin with their working.
        answers = [answer.rpartition("\n#### ")[2] for answer in answers]
        groupings = columns.groupings(answers)
        own = file.stem if files[1:] else NO_DOMAIN
        for row, (question, answer) in enumerate(zip(questions, answers, strict=True)):
            task = _composed(own if groupings.sites[row] == NO_DOMAIN else groupings.sites[row])
            group, side = groupings.patients[row], groupings.sides[row]
            yield Entry(table.where(row), question.encode(), answer, task, group, side=side)


def _files(listing: Listing) -> list[File]:
    if single := File.at(root := locate(listing.source)):
        return [single] if single.suffix in TEXT.suffixes else []
    files = []
    for file in unignored_files(listing, root).values():
        if file.suffix in TEXT.suffixes:
            files.append(file)
        else:
            listing.ignore_other(file)
    return files


def _require_sound(table: tables.Table, questions: Sequence[str], answers: Sequence[str]) -> None:
    """`NA` may be an answer, so only an empty cell is none."""
    with_commas = set(filter(DECIMAL_COMMA.fullmatch, answers))
    unsure = set(filter(THOUSANDS.fullmatch, with_commas))
    has_decimal_commas = table.separator == ";" or with_commas - unsure
    for row, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        if not (question and answer):
            raise InputError(f"{table.where(row)} has no {'answer' if question else 'question'}.")
        if len(question) + len(answer) > MAX_QUESTION_CHARACTERS:
            raise InputError(f"{table.where(row)} has over {MAX_QUESTION_CHARACTERS:,} characters.")
        if has_decimal_commas and answer in unsure:
            raise InputError(
                f"{table.where(row)}: the answer {answer} has two readings. Write"
                f" {answer.replace(',', '')} or {answer.replace(',', '.')}."
            )


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).encode(errors="replace").decode()


def _no_picture(_: bytes) -> NoReturn:
    raise UnreadableError("a question, which has no picture")


TEXT = Modality(
    name="text",
    noun="question",
    formats="JSON Lines, CSV or JSON",
    suffixes=tables.CSV_SUFFIXES | tables.JSON_SUFFIXES,
    own_suffix=".jsonl",
    demos={"demo:questions": made_up_questions},
    medium=lambda _: None,
    picture=_no_picture,
)
