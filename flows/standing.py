"""Having Prefect say of each stint, and of the standing model, what the run folder says."""

from uuid import UUID

from prefect import State, runtime
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate, DeploymentUpdate
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.objects import FlowRun
from prefect.states import Completed

from fedfill.report import markdown
from fedfill.runs.redaction import Redaction
from fedfill.runs.run_folder import RunFolder
from fedfill.runs.stints import Stint, read_stints
from flows.oversight import flow_runs, tag_of

CANCELLED = "It was cancelled in Prefect."
STINT_TAG = "stint-"


def label(stint: Stint) -> None:
    """Inside the flow run that trains it. One that is retried may have had another stint."""
    tags = [tag for tag in runtime.flow_run.tags if not tag.startswith(STINT_TAG)]
    with get_client(sync_client=True) as client:
        client.update_flow_run(
            UUID(runtime.flow_run.id), name=f"stint {stint.number}", tags=[*tags, _tag(stint)]
        )


def runs_of(folder: RunFolder, stint: Stint, state: str) -> list[FlowRun]:
    return flow_runs([state], tags={"all_": [tag_of(folder), _tag(stint)]})


def stint_of(folder: RunFolder, flow_run: FlowRun) -> Stint | None:
    return next((each for each in read_stints(folder) if _tag(each) in flow_run.tags), None)


def ending(folder: RunFolder, stint: Stint, remark: str = "") -> State[None]:
    """Of the flow run that gave the stint its verdict."""
    reason = Redaction.of(folder).values(stint.reason)
    message = f"Stint {stint.number} was {stint.outcome}. {reason} {remark}".strip()
    return Completed(name=stint.outcome.capitalize(), message=message)


def show_reversals(folder: RunFolder, stints: list[Stint]) -> None:
    for stint in (each for each in stints if each.reversals or each.withdrawn):
        state = ending(folder, stint)
        for flow_run in runs_of(folder, stint, "COMPLETED"):
            if flow_run.state_name != state.name:
                force(flow_run, state)


def show_standing(folder: RunFolder, stints: list[Stint]) -> None:
    """In one artifact, which is rewritten, so that no older word is left beside it."""
    key = tag_of(folder).replace("fedfill", "standing-model")
    text = markdown.standing(stints, Redaction.of(folder))
    with get_client(sync_client=True) as client:
        wanted = ArtifactFilter.model_validate({"key": {"any_": [key]}})
        if shown := client.read_artifacts(artifact_filter=wanted):
            client.update_artifact(shown[0].id, ArtifactUpdate(data=text))
        else:
            client.create_artifact(ArtifactCreate(key=key, type="markdown", data=text))


def propose(deployment: UUID, stint: Stint | None) -> None:
    """Prefect copies this into a run as it is submitted, which so keeps the number that it got."""
    change = DeploymentUpdate(parameters={"stint": stint.number} if stint else {})
    with get_client(sync_client=True) as client:
        client.update_deployment(deployment, change)


def force(flow_run: FlowRun, state: State[None]) -> None:
    with get_client(sync_client=True) as client:
        client.set_flow_run_state(flow_run.id, state, force=True)


def _tag(stint: Stint) -> str:
    return f"{STINT_TAG}{stint.number}"
