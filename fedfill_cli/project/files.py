"""The texts of a new project: params.yaml, dvc.yaml and the notebooks."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedfill.settings import dump_yaml, parse_yaml, resolve
from fedfill.settings.presets import in_order, preset
from fedfill.settings.registry import (
    ALONE,
    DEFAULT,
    PLAIN,
    RECOMMENDED,
    SOLVED,
    USUAL_RECIPES,
    declarations,
)
from fedfill.settings.watching import watched
from fedfill_cli.project.plan import Plan

TEMPLATES = Path(__file__).parent
OUTPUTS = ("model", "results")  # DVC deletes whatever is there before it runs their stages
DEMO_STAGES, OWN_STAGES = (*USUAL_RECIPES, ALONE), (SOLVED, RECOMMENDED)


def project_files(
    train: str | None, test: str | None, plan: Plan | None = None, listed: Sequence[str] | None = ()
) -> dict[str, str]:
    """Without `train`, the demo's. `listed` is None where DVC cannot watch a list's files."""
    stages = OWN_STAGES if train else DEMO_STAGES
    by_recipe = {name: ["builds_on"] * bool(train) + watched(name) for name in stages}
    values = (_own(plan or Plan()) if train else _demo()) | {
        "train": train,
        "test": test,
        "listed": listed,
        "recommended": RECOMMENDED,
        "watched": by_recipe,
        "plotted": [name for name in stages if name != ALONE],
    }
    params = "own.yaml" if train else "demo.yaml"
    written = parse_yaml(_rendered(params, values | {"unset": []}), "The new params.yaml")
    needed = dict.fromkeys(key.partition(".")[0] for keys in by_recipe.values() for key in keys)
    values["unset"] = [section for section in needed if section not in written]
    texts = {"params.yaml": _rendered(params, values), "dvc.yaml": _rendered("dvc.yaml", values)}
    return texts | _notebooks(stages)


def _demo() -> dict[str, Any]:
    tuning = {name: dict[str, Any]() for name in DEMO_STAGES} | preset("demo").layer["recipes"]
    return {
        "settings": resolve(["demo", DEFAULT]),
        "often_set": {
            section: " ".join(each.often_set)
            for each in declarations().values()
            for section in each.sections
            if each.often_set
        },
        "recipes": dump_yaml({"recipes": tuning}),
    }


def _own(plan: Plan) -> dict[str, Any]:
    # DVC needs the file to have `rounds`, which would outrank a recipe's own.
    tuning = {
        each.name: {key: value for key, value in each.values.items() if key == "rounds"}
        for name in OWN_STAGES
        for each in in_order([name])
    }
    return {"settings": resolve([plan.task, PLAIN]), "plan": plan, "tuning": tuning}


def _notebooks(stages: Sequence[str]) -> dict[str, str]:
    """They open a run that this project has."""
    shown = DEFAULT if DEFAULT in stages else RECOMMENDED
    return {
        f"notebooks/{path.name}": path.read_text("utf-8").replace(
            f"../runs/{DEFAULT}", f"../runs/{shown}"
        )
        for path in sorted((TEMPLATES / "notebooks").glob("*.ipynb"))
    }


def _rendered(name: str, values: Mapping[str, Any]) -> str:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(TEMPLATES),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        finalize=lambda value: value if isinstance(value, str) else json.dumps(value),
    )
    templates.filters["quoted"] = lambda text: json.dumps(text, ensure_ascii=False)
    templates.filters["flow"] = lambda numbers: json.dumps(numbers).replace('"', "")
    return templates.get_template(f"{name}.jinja").render(values)
