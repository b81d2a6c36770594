"""The manual agrees with the code. `python -m tests.test_docs` rewrites what derives from it."""

import inspect
import json
import re
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

import pytest
from typer.main import get_command

from fedfill import Pool
from fedfill.apps.site.policy import Policy
from fedfill.engine.method import declared_operations
from fedfill.engine.sums.table import in_the_clear
from fedfill.settings import parse_yaml, resolve
from fedfill.settings.files import flatten
from fedfill.settings.presets import STEERING, preset_files
from fedfill.settings.section import Role
from fedfill.settings.whole import covers, fields, keys_with, schema
from fedfill_cli.main import app

ROOT = Path(__file__).parents[1]
DOCS, EXAMPLE = ROOT / "docs", ROOT / "examples/fedfill-balanced"
PAGES = [ROOT / "README.md", ROOT / "fedfill/pocket_models/README.md", *sorted(DOCS.glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OF_THE_EXAMPLE = {"balanced", "balance.strength", "balance.smoothing"}  # see test_extension.py
SUFFIXES = (".json", ".safetensors", ".yaml", ".py", ".csv", ".txt", ".html", ".log")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def table(*rows):
    header, *body = (f"| {' | '.join(cells)} |\n" for cells in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *body])


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def definition(key, field):
    default = json.dumps(field.default).strip('"')
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    is_told = all(str(each) == default or f"`{each}`" in field.description for each in choices)
    among = "" if is_told else f" One of {listed(choices)}."
    return key.rpartition(".")[2], f"`{default}`", field.description + among


def section_of(key):
    return key.rpartition(".")[0]


def settings_table(definitions, told, marked=()):
    """`told` has the section of each definition that stands above, as none stands twice."""

    def place(pair):
        section, meant = section_of(pair[0]), definition(*pair)
        earlier = told.get(meant) if section else None
        told.setdefault(meant, section)
        return section, earlier

    rows, every = [], [*fields(), *fields(Policy)]
    for (section, earlier), group in groupby(definitions, place):
        own = dict(group)
        names = {key: f"`{key}`{' †' * (key in marked)}" for key in own}
        if not earlier:
            rows += [(names[key], *definition(key, own[key])[1:]) for key in own]
        else:
            is_whole = own.keys() == {key for key in every if section_of(key) == section}
            shown = f"`{section}.*`" if is_whole else ", ".join(names.values())
            rows.append((shown, "", f"As in `{earlier}` above."))
    return table(("Setting", "Default", "Meaning"), *rows)


def topic(pair):
    """A method's own section stands alone, and the others by the module that defines them."""
    name = pair[0].partition(".")[0]
    module = getattr(schema().model_fields[name].annotation, "__module__", "")
    if module.startswith("fedfill.methods."):
        return 2, name
    if "." in pair[0] and not module.endswith(".schema"):
        return 1, module.rpartition(".")[2].capitalize()
    return 0, "General"


def settings_reference():
    told, marked = {}, keys_with(Role.MAY_CHANGE)
    return "\n".join(
        f"## {name}\n\n{settings_table(own, told, marked)}"
        for (_, name), own in groupby(sorted(fields().items(), key=topic), topic)
    )


def policy_reference():
    told = {definition(*pair): section_of(pair[0]) for pair in reversed(fields().items())}
    return settings_table(fields(Policy).items(), told)


def under_epsilon(op):
    if not op.reveals:
        return "sent"
    if op.keeps_epsilon:
        return "charged to its own ε"
    return "withheld" if op.declined or op.only_scores else "refuses the run"


def in_a_secure_run(op, others):
    if op.summed:
        return "summed"
    if any(each.name == op.name and each.secure_only and each is not op for each in others):
        return "replaced"
    return "refused" if in_the_clear([op]) else "sent"


def operations_table():
    """An inherited operation stands with the method that brings it. Like ones share a row."""
    alike = {}
    for method, operations in declared_operations().items():
        for op in operations:
            facts = (
                listed(op.reply.model_fields) or "a receipt",
                "; ".join(op.reveals) or "nothing",
                in_a_secure_run(op, operations),
                under_epsilon(op),
            )
            alike.setdefault(facts, {}).setdefault(method, []).append(op.name)
    rows = [
        ("; ".join(f"{method}: {listed(names)}" for method, names in by_method.items()), *facts)
        for facts, by_method in alike.items()
    ]
    header = ("Method and operation", "The reply holds", "It reveals", "If secure", "Under an ε")
    return table(header, *rows)


DERIVED = [
    ("settings.md", "settings", settings_reference),
    ("settings.md", "policy", policy_reference),
    ("sites.md", "operations", operations_table),
]


def brought_up_to_date(name, mark, derive):
    opening, closing = f"<!-- {mark} -->\n", f"<!-- /{mark} -->\n"
    before, rest = (DOCS / name).read_text().split(opening)
    return f"{before}{opening}\n{derive()}\n{closing}{rest.split(closing)[1]}"


def blocks(page, language):
    return [code for kind, code in FENCED.findall(page.read_text()) if kind == language]


def spans(page):
    return re.findall(r"`([^`]+)`", FENCED.sub("", page.read_text()))


def shell_lines(page):
    text = "\n".join([*blocks(page, "sh"), *spans(page)]).replace("\\\n", " ")
    return [part for line in text.splitlines() for part in line.split(" # ")[0].split("&&")]


def options_of(command):
    return {"--help"} | {name for p in command.params for name in (*p.opts, *p.secondary_opts)}


def options_in(line):
    return set(re.findall(r"(?<![\w-])--[a-z][\w-]*", line))


@cache
def commands():
    def walk(name, command):
        yield name, command
        for word, each in getattr(command, "commands", {}).items():
            yield from walk(f"{name} {word}", each)

    return dict(walk("fedfill", get_command(app)))


def is_setting(key):
    """Or a section, or an entry of a setting that is a mapping."""
    known = (*fields(), *fields(Policy), *OF_THE_EXAMPLE)
    return any(covers([key], each) or covers([each], key) for each in known)


@pytest.mark.parametrize(("name", "mark", "derive"), DERIVED, ids=[each[1] for each in DERIVED])
def test_what_derives_from_the_code_is_current(name, mark, derive):
    assert (DOCS / name).read_text() == brought_up_to_date(name, mark, derive)


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCED.sub("", target.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    index = (ROOT / "README.md").read_text()
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in index] == []


def test_the_pages_that_the_source_names_exist():
    files = [f for top in ("fedfill", "fedfill_cli", "infra") for f in (ROOT / top).rglob("*")]
    texts = (file.read_text() for file in files if file.suffix in (".py", ".yaml", ".jinja"))
    named = {name for text in texts for name in re.findall(r"docs/(\w+\.md)", text)}
    assert named
    assert named <= {page.name for page in PAGES}


@each_page
def test_commands_and_options_exist(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "pocket")  # where the pocket models' commands run
    lines = [line.strip() for line in shell_lines(page)]
    if page.name == "pools.md":  # its table leaves out the first two words
        lines += [f"fedfill pool {line}" for line in lines if re.match(r"[a-z]+ RUN", line)]
    for line in lines:
        if words := re.match(r"fedfill( (pool|plugins))?( [a-z][\w-]*)?(?= |$)", line):
            assert options_in(line) <= options_of(commands()[words[0]]), line
        elif line.startswith("--"):
            assert any(options_in(line) <= options_of(each) for each in commands().values()), line
        elif target := re.match(r"make ([\w-]+)", line):
            assert f"\n{target[1]}:" in (ROOT / "Makefile").read_text(), line
        elif module := re.match(r"python -m ([a-z_.]+[a-z])( |$)", line):
            assert find_spec(module[1]), line


def test_every_command_and_preset_is_shown():
    shown = " ".join(f"`{line}`" for page in PAGES for line in shell_lines(page))
    assert [name for name in commands() if name.replace("fedfill pool ", "`") not in shown] == []
    assert [name for name in preset_files() if f"`{name}`" not in shown] == []


@each_page
def test_presets_exist_and_go_together(page):
    for line in shell_lines(page):
        presets = re.findall(r"--preset ([a-z][\w-]*)", line)
        for recipe in re.findall(r"--recipe ([\w+-]+)", line) or [""]:
            if (names := [*presets, *filter(None, recipe.split("+"))]) and "balanced" not in names:
                resolve(
                    names if preset_files()[names[0]].parent.name == "tasks" else ["demo", *names]
                )
    tables = re.findall(r"^\| (?:Task \| Is|Recipe|Switch) .*?\n\n", page.read_text(), re.S | re.M)
    for cell in re.findall(r"^\| ([^|]*)", "".join(tables), re.MULTILINE):
        assert set(re.findall(r"`([^`]+)`", cell)) <= preset_files().keys(), cell


@each_page
def test_settings_exist(page):
    sections = {key.partition(".")[0] for key in (*fields(), *fields(Policy)) if "." in key}
    text = "\n".join(shell_lines(page))
    keys = re.findall(r"(?:--set|--vary|-S) ([a-z][\w.]*)=", text)
    dotted = re.findall(rf"^((?:{'|'.join(sections)})\.[\w.]+)(?::|$)", text, re.MULTILINE)
    keys += [key for key in dotted if not key.endswith(SUFFIXES)]
    for layer in (parse_yaml(block, page.name) for block in blocks(page, "yaml")):
        assert layer.get("recipes", {}).keys() <= preset_files().keys()
        for part in (layer, *layer.get("recipes", {}).values()):
            keys += flatten({key: part[key] for key in part if key not in STEERING})
    assert [key for key in keys if not is_setting(key)] == []


@each_page
def test_python_names_and_source_files_exist(page):
    for span in spans(page):
        if name := re.match(r"fedfill(\.[A-Z]\w+)", span):
            resolve_name(name[0])
        elif re.fullmatch(r"(fedfill|fedfill_cli|flows|tasks|infra|tests|examples)/[\w./-]*", span):
            assert (ROOT / span).exists(), span


@pytest.mark.parametrize("name", ["architecture.md", "extending.md"])
def test_the_names_in_the_source_exist(name):
    files = [*(ROOT / "fedfill").rglob("*.py"), *EXAMPLE.rglob("*.py")]
    source = "".join(file.read_text() for file in files)
    for span in spans(DOCS / name):
        if re.fullmatch(r"([A-Z][a-z]+)+(\.\w+)?|r\.[\w.]+|\w+\(\)", span) and span != "None":
            for word in re.findall(r"\w\w+", span):
                assert re.search(rf"(class|def) {word}\b|\b{word}(:| =|, self)", source), span


def test_the_methods_of_a_pool_take_the_arguments_shown():
    calls = re.findall(r"`(?:Pool\.)?(\w+)\(([\w, =]*)\)`", (DOCS / "pools.md").read_text())
    assert len(calls) > 10
    for name, arguments in calls:
        taken = inspect.signature(getattr(Pool, name)).parameters
        assert set(re.findall(r"(\w+)=", arguments)) <= taken.keys(), name


def test_the_worked_example_quotes_its_package():
    text = (DOCS / "extending.md").read_text()
    quotes = re.findall(r"\]\((\.\./examples/[^)]+)\)[^`]*?:\n\n```\w+\n(.*?)```", text, re.DOTALL)
    assert len(quotes) >= 4
    for path, quote in quotes:
        assert quote in (DOCS / path).read_text(), path


def test_the_example_on_pools_runs(flick_run):
    (example,) = blocks(DOCS / "pools.md", "python")
    names = {}
    exec(example.replace("runs/flick", str(flick_run)).replace("(5", "(2"), names)
    assert set(names["sevens"]["label"]) == {"seven"}


if __name__ == "__main__":
    for derived in DERIVED:
        (DOCS / derived[0]).write_text(brought_up_to_date(*derived))
