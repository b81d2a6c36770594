"""What the commands on an exported model share."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

if TYPE_CHECKING:
    from fedfill.apps.inference.loaded import LoadedModel

ModelDir = Annotated[str, Argument(help="A run's model folder, or the run folder itself.")]
Device = Annotated[Literal["auto", "cpu", "cuda", "mps"], Option(help="Where the model runs.")]
PlugInName = Annotated[
    str | None, Option("--plug-in", metavar="NAME", help="Use this plug-in, instead of choosing.")
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out files that cannot be read.")
]
OwnRun = Annotated[
    str | None,
    Option("--run", metavar="RUN", help="The run that has a copied model's list of files."),
]
GlobalHead = Annotated[bool, Option("--global", help="Use the global head, and no plug-in.")]


def load(path: str, device: str, plug_in: str | None, global_head: bool) -> "LoadedModel":
    from fedfill.apps.inference.loaded import LoadedModel
    from fedfill.base.hardware import choose_device

    return LoadedModel.load(path, choose_device(device), plug_in, global_head)
