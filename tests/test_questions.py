"""Questions from users' files, and answers from a model's replies."""

import json
import math

import pytest
import torch

from fedfill import InputError
from fedfill.methods.fedtextgrad.answers import matches, parse_number
from fedfill.methods.fedtextgrad.quoting import quotes
from fedfill.methods.fedtextgrad.surprisal import Surprisal
from fedfill.methods.fedtextgrad.tutor import with_rule
from fedfill.modalities.question.questions import question_of, read_questions

ROWS = [{"input": "How many cafés, in all?", "target": 3}, {"input": "Two\nlines", "target": "no"}]
SHEET = 'Question;Answer;\r\nHow many cafés, in all?;3;\r\n"Two\r\nlines";no;\r\n;;\r\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", "\r\n\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig")),
        ("a.json", json.dumps({"canary": "", "examples": ROWS}).encode()),
        ("a.JSON", json.dumps(ROWS).encode("utf-16")),
        ("a.json", "\n".join(map(json.dumps, ROWS)).encode()),
        ("a.jsonl", json.dumps(ROWS, indent=1).encode()),
        ("a.csv", SHEET.encode("utf-8-sig")),
        ("a.csv", f"Our questions, 2nd draft;;\r\n\r\n{SHEET}Total;2;".encode()),
        ("a.csv", SHEET.replace(" ", "\N{NO-BREAK SPACE}").encode()),
        ("a.csv", f"sep=;\r\n{SHEET}".encode()),
        ("a.tsv", SHEET.replace(";", "\t").encode("utf-16")),
    ],
)
def test_every_form_gives_the_same_questions(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    entries = read_questions(str(tmp_path / name)).entries
    assert {(question_of(e), e.label) for e in entries} == {
        (row["input"], str(row["target"])) for row in ROWS
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", SHEET.encode("cp1252"), "CSV UTF-8"),
        ("a.csv", b"text,answer\nx,1\n", "column called input or question"),
        ("a.csv", b"input,target\nx, y and z,1\n", "line 2 has more cells"),
        ("a.csv", b'input,target\n"x,1\n', "not valid CSV"),
        ("a.jsonl", b'{"input": "x", "target": 1}\n{"input": "y"', "line 2 is not valid JSON"),
        ("a.jsonl", b'{"input": "x", "target": null}', "line 1 has no answer"),
        ("a.csv", b"input;target\nx;1,200\n", "line 2: the answer 1,200 has two readings"),
        ("a.json", b"[" * 100_000, "not valid JSON"),
        ("a.json", b"[]", "holds no questions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_questions(str(tmp_path / name))


def test_each_file_of_a_folder_is_a_task(tmp_path):
    for name, row in zip(("sums", "lines"), ROWS, strict=True):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))
    assert sorted(read_questions(str(tmp_path)).domains) == ["lines", "sums"]


@pytest.mark.parametrize(
    ("reply", "number"),
    [
        ("Answer: -12", -12),
        ("Answer: 1,200", 1200),
        ("3 and 4.\n**Answer:** $2.50.", 2.5),
        ("Answer: 7 pens, from 2 boxes", 7),
        ("So the answer is 9 - 4 = 5", 5),
        ("It takes 10-3", 3),
        ("Answer: \N{MINUS SIGN}.5", -0.5),
        ("I do not know.", None),
    ],
)
def test_numbers_keep_their_sign_and_their_decimals(reply, number):
    assert parse_number(reply) == number


def test_only_a_given_answer_matches():
    assert not matches("", "0")
    assert not matches("Answer: none", "0")
    assert matches("Answer: 0.0", "0")
    assert matches("Let me see.\nAnswer: **Yes**, it is.", "yes")
    assert matches("The answer is (B).", "(B)")
    assert not matches("Answer: not plausible", "no")


def test_an_answer_may_have_a_decimal_comma():
    replies = (
        "Answer: 2.5",
        "Answer: 2,5",
        "5 / 2 = 2.50",
        "Answer: 2",
        "Answer: 25",
        "Answer: 2,51",
    )
    assert [matches(reply, "2,5") for reply in replies] == [True] * 3 + [False] * 3
    assert matches("Answer: 1234.5", "1.234,5")
    assert matches("Answer: 1200", "1,200")


def test_the_format_rule_stands_once_on_a_line_of_its_own():
    assert with_rule("Count.", "End so.") == "Count.\nEnd so."
    assert with_rule("End so. Count. End so.", "End so.") == "Count.\nEnd so."


def test_a_quotation_is_found_whatever_its_case_and_punctuation():
    examples = ['Is it plausible? "The ward on the third floor is closed."', "2 + 2 ="]
    assert quotes("Note that THE WARD, on the third floor, matters.", examples, "")
    assert quotes("For instance, 2+2.", examples, "")
    assert not quotes("Say whether it is plausible that a ward is closed.", examples, "")
    assert not quotes("The ward on the third. Count.", examples, "The ward on the third.")


def test_each_token_is_scored_by_the_distribution_before_it():
    odds = torch.tensor([[1 / 4, 1 / 2, 1 / 4], [3 / 4, 1 / 8, 1 / 8], [1, 1e-9, 1e-9]])
    found = Surprisal.of(odds.log(), torch.tensor([0, 1, 2]))
    assert math.isclose(found.mean, 2, rel_tol=1e-6)
    assert math.isclose(found.variance, 1, rel_tol=1e-6)
