"""A small warm start and nothing else, to learn whether the generator can draw the classes."""

from fedfill.engine.probe import Probed
from fedfill.engine.round import Round
from fedfill.methods import gpt_fl
from fedfill.methods.gpt_fl import steps
from fedfill.methods.gpt_fl.records import Warmed, WarmStart
from fedfill.methods.gpt_fl.settings import WarmStartSettings
from fedfill.modalities.registry import MODALITIES
from fedfill.runs.pool.generation import Generated
from fedfill.settings import Settings, validate
from fedfill.settings.files import merge

MOST_STEPS = 300


class WarmStartProbe:
    def settings(self, run: Settings, images: int) -> Settings:
        few = min(run.section(WarmStartSettings).steps, MOST_STEPS)
        small = {"enabled": True, "images": images, "steps": few}
        small |= {} if gpt_fl.descends(run) else {"guarded": True}
        changes = {"method": "fedavg", "warm_start": small, "dask": {"address": None}}
        return validate(merge(run.model_dump(), changes))

    def carry_out(self, r: Round) -> Probed:
        steps.warm_up(r)
        r.graph.finish()
        verdict = Warmed(**r.draft.details).warm_start or WarmStart(images=0)
        finding = verdict.finding(MODALITIES[r.settings.data.kind].noun)
        return Probed(finding, verdict.recall, Generated(**r.draft.details).supply.drawn(r.number))
