"""A model's README.md. It travels with the model, so it names no site and has no site's counts."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from fedfill.base.markdown import as_text
from fedfill.engine.card import sources
from fedfill.engine.card.sources import Source
from fedfill.engine.method import presentations
from fedfill.engine.presentation import Summary, percent
from fedfill.engine.run import Run
from fedfill.modalities.registry import MODALITIES
from fedfill.runs.models import read_calibration
from fedfill.runs.origin import Origin
from fedfill.runs.run_folder import BLUEPRINT_FILE, MODEL_FOLDER
from fedfill.settings import dump_yaml
from fedfill.storage import seal
from fedfill.training.evidence import WIDEST_MATRIX, Evidence, Findings

TEMPLATE = Path(__file__).with_name("README.md.jinja")


def card_of(run: Run, summary: Summary, origin: Origin) -> bytes:
    stored, holdings = summary.get("evidence"), run.data.holdings() or run.folder.holdings()
    evidence = Evidence.model_validate(stored) if stored else None
    pooled, methods = evidence.pooled if evidence else None, presentations(run.settings)
    backbone, data = sources.backbone(run), sources.data(run)
    says = {each.uses_synthetic(summary) for each in methods} - {None}
    privacy = _worst(summary["privacy"].values())
    drawn = sum(len(each.pool.added) for each in run.folder.manifests())
    counts = [each.count for each in holdings.values()]
    # Under an ε a site gives no count, and an exact one would show whether a patient is there.
    is_withheld = bool(summary["privacy"]) and (privacy.get("weights") or not all(counts))
    template = Environment(
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True, finalize=as_text
    ).from_string(TEMPLATE.read_text("utf-8"), {"percent": percent})
    body = template.render(
        origin=origin,
        summary=summary,
        pooled=pooled,
        confusion=evidence and len(evidence.pooled.by_class) <= WIDEST_MATRIX and evidence.cells(),
        findings=[line for each in methods for line in each.for_the_card(summary)],
        model=(run.folder / MODEL_FOLDER).read_json(BLUEPRINT_FILE),
        calibration=read_calibration(run.folder / MODEL_FOLDER),
        classes=run.data.classes.names if run.network else (),
        noun=MODALITIES[run.settings.data.kind].noun,
        real_sites=bool(run.settings.sites.exchange),
        clients=len(holdings),
        real=None if is_withheld else sum(counts),
        drawn=drawn,
        synthetic=drawn if any(says) or not says else 0,
        privacy=privacy,
        backbone=backbone,
        sources=[*filter(None, [backbone]), *sources.generators(run), data],
    )
    about = dump_yaml(_front_matter(run, summary, pooled, backbone, data))
    return seal.sealed(f"---\n# {seal.BLANK}\n{about}---\n\n{body}".encode(errors="replace"))


def _front_matter(
    run: Run, summary: Summary, pooled: Findings | None, backbone: Source | None, data: Source
) -> dict[str, Any]:
    """It has no `license`, as that of the model itself is for its owners to choose."""
    task = f"{run.settings.data.kind}-classification" if run.network else "text-generation"
    about: dict[str, Any] = {"library_name": "fedfill", "pipeline_tag": task}
    about["tags"] = ["fedfill", "federated-learning"]
    if backbone and backbone.on_hub:
        about["base_model"] = backbone.name
    if data.on_hub:
        about["datasets"] = [data.name]
    scores = {key: summary.get(key) for key in ("accuracy", "balanced_accuracy", "auroc")}
    scores["calibration_error"] = pooled and pooled.calibration_error.value
    metrics = [{"type": k, "value": round(float(v), 4)} for k, v in scores.items() if v is not None]
    if metrics:
        tested_on = {"name": f"Held-back {summary.get('scored_on')} data", "type": "private"}
        result = {"task": {"type": task}, "dataset": tested_on, "metrics": metrics}
        about["model-index"] = [{"name": f"fedfill-{run.id}", "results": [result]}]
    return about


def _worst(by_client: Collection[dict[str, float | None]]) -> dict[str, float | None]:
    """The largest that any client spent. It is None where one's went unprotected."""
    worst: dict[str, float | None] = {}
    for part in ("weights", "delta", "captions"):
        if spent := [own[part] for own in by_client if part in own]:
            worst[part] = None if None in spent else max(each or 0 for each in spent)
    return worst
