"""The `fedfill plugins` commands."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from fedfill_cli.model_options import Device, ModelDir
from fedfill_cli.options import AsJson
from fedfill_cli.terminal import say, show_table

if TYPE_CHECKING:
    from fedfill.engine.plug_ins import Index

Name = Annotated[str, Option(help="The client whose plug-in it is.")]


def list_plug_ins(model_dir: ModelDir, as_json: AsJson = False) -> None:
    """List the plug-ins."""
    from fedfill.apps.curation.plug_ins import open_store
    from fedfill.base.hardware import choose_device

    index = open_store(model_dir, choose_device("cpu")).index
    if as_json:
        print(index.model_dump_json(indent=1, exclude={"rule"}))
        return
    show_table(
        ("plug-in", "samples", "noise", "since version", "pruned for"),
        ((n, p.count, p.noise, p.since, p.covered_by or "") for n, p in index.plug_ins.items()),
    )
    _say_version(index)


def add(
    model_dir: ModelDir,
    name: Name,
    data: Annotated[str, Option(metavar="DIR", help="Its labelled images or clips.")],
    replace: Annotated[bool, Option("--replace", help="Even if the name is taken.")] = False,
    device: Device = "auto",
) -> None:
    """Train a new client's plug-in. Nothing else is trained again."""
    from fedfill.apps.curation import plug_ins
    from fedfill.base.hardware import choose_device

    _say_version(plug_ins.add(model_dir, name, data, choose_device(device), replace))


def remove(model_dir: ModelDir, name: Name) -> None:
    """Remove a plug-in and its marker. Earlier versions in a run's history keep them."""
    from fedfill.apps.curation import plug_ins

    _say_version(plug_ins.remove(model_dir, name))


def _say_version(index: "Index") -> None:
    say(
        f"Version {index.version} has {len(index.plug_ins)} plug-ins for backbone {index.backbone}."
    )
