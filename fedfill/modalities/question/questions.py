"""Questions with their answers. An entry's content is the question, and its label the answer."""

import hashlib
import io
import json
import random
import unicodedata
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from fedfill.base.errors import InputError
from fedfill.data import tables
from fedfill.data.classes import ClassMap
from fedfill.data.dataset import Samples
from fedfill.data.entry import NO_DOMAIN, Entry, UnreadableError
from fedfill.data.files import File, files_below, locate
from fedfill.data.modality import Modality, WrongKindError

MAX_QUESTION_CHARACTERS = 100_000
ONE_CLASS = ClassMap(names=("questions",))
COLUMNS = {
    "question": ("input", "question", "problem"),
    "answer": ("target", "answer", "label"),
    "task": ("task", "domain", "site"),
    "group": ("group",),
}


def read_questions(source: str) -> Samples:
    return as_samples(list_questions(source))


def list_questions(source: str) -> list[Entry]:
    """In a folder, each file is a task."""
    entries = TEXT.demos[source]() if source in TEXT.demos else list(_entries(source))
    if not entries:
        raise WrongKindError(f"{source} holds no questions ({TEXT.formats}).")
    return entries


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
    rows = (
        {"input": question_of(e), "target": e.label, "task": e.domain, "group": e.group}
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


def _entries(source: str) -> Iterator[Entry]:
    single = File.at(place := locate(source))
    files = [single] if single else files_below(place)
    files = [file for file in files if file.suffix in TEXT.suffixes]
    if {"train", "test"} <= {file.stem.casefold() for file in files}:
        raise InputError(f"{source} holds both training and test files. Name one of the files.")
    for file in files:
        for where, cells in _rows(file):
            question, answer = (_composed(cells[column]) for column in ("question", "answer"))
            if len(question) + len(answer) > MAX_QUESTION_CHARACTERS:
                raise InputError(f"{where} has over {MAX_QUESTION_CHARACTERS:,} characters.")
            task = _composed(cells.get("task", file.stem if files[1:] else NO_DOMAIN))
            final = answer.rpartition("\n#### ")[2]  # GSM8K's answers begin with their working
            yield Entry(where, question.encode(), final, task, cells.get("group"))


def _rows(file: File) -> Iterator[tables.Row]:
    if file.suffix in tables.CSV_SUFFIXES:
        yield from tables.csv_rows(file, COLUMNS)
    elif file.suffix == ".jsonl":
        for number, line in enumerate(io.StringIO(tables.text_of(file), newline=None), 1):
            if line.strip():
                where = f"{file.url}, line {number}"
                yield tables.object_row(where, _parsed(line, where), COLUMNS)
    else:
        whole = _parsed(tables.text_of(file), file.url)
        examples = whole.get("examples") if isinstance(whole, dict) else whole
        if not isinstance(examples, list):
            raise InputError(f"{file.url} must hold a list, or an object with a list of examples.")
        for number, example in enumerate(examples, 1):
            yield tables.object_row(f"{file.url}, example {number}", example, COLUMNS)


def _parsed(text: str, where: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{where} is not valid JSON: {error}.") from None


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
