"""A model as MLflow's folder, with the code that reads files just as training did."""

import re
import tempfile
import warnings
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import fedfill
from fedfill.apps.inference.copying import copy_model
from fedfill.apps.inference.loaded import LoadedModel
from fedfill.apps.mlflow import require_mlflow
from fedfill.base.errors import InputError
from fedfill.base.hardware import choose_device

EXTRAS = re.compile(r"extra == .(dicom|heic).")  # that serving uses, if they are installed
ONLY_FOR_TRAINING = {
    "accelerate", "diffusers", "dvc", "dvc-s3", "matplotlib", "mlxtend", "nicegui", "prefect",
    "scikit-learn", "sentence-transformers",
}  # fmt: skip


def export_mlflow(path: str, out: Path) -> None:
    """Nothing is pickled, and the folder appears whole or not at all."""
    require_mlflow()
    from mlflow import pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    from fedfill.apps.mlflow import served

    if out.exists():
        raise InputError(f"{out} exists. Choose another name.")
    model = LoadedModel.load(path, choose_device("cpu"), None, global_head=True)
    texts = [ColSpec("string", name, required=False) for name in ("label", "declined")]
    scores = [ColSpec("double", f"score: {name}") for name in model.classifier.blueprint.classes]
    signature = ModelSignature(
        Schema([ColSpec("binary", served.INPUT)]),
        Schema([texts[0], ColSpec("double", "probability", required=False), texts[1], *scores]),
        ParamSchema([ParamSpec(name, "integer", 0) for name in served.RATES]),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch,
        warnings.catch_warnings(action="ignore"),  # that no example of a patient's file goes along
    ):
        copy_model(path, data := f"{scratch}/model", plug_ins=False)
        pyfunc.save_model(
            whole := f"{scratch}/whole",
            loader_module=served.__name__,
            data_path=data,
            code_paths=[*fedfill.__path__, _release(Path(scratch))],
            signature=signature,
            pip_requirements=_requirements(),
        )
        Path(whole).rename(out)


def _release(scratch: Path) -> str:
    """fedfill is on no index, so its code goes along. By this it knows its version."""
    version = metadata.version("fedfill")
    (folder := scratch / f"fedfill-{version}.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: fedfill\nVersion: {version}\n")
    return str(folder)


def _requirements() -> list[str]:
    """As they are installed here, without a build's own mark, such as +cpu."""
    pinned = {f"mlflow-skinny=={metadata.version('mlflow-skinny')}"}  # or MLflow adds all of itself
    for requirement in metadata.requires("fedfill") or ():
        name = re.split(r"[^\w.-]", requirement)[0]
        is_wanted = "extra ==" not in requirement or EXTRAS.search(requirement)
        if is_wanted and name not in {"fedfill", *ONLY_FOR_TRAINING}:
            with suppress(metadata.PackageNotFoundError):
                pinned.add(f"{name}=={metadata.version(name).partition('+')[0]}")
    return sorted(pinned)
