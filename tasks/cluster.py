"""Steps that run on Dask workers."""

from fedfill.federation.cluster import Errand
from fedfill.methods import errands
from fedfill.synthesis.generators.drawing import Drawing, Order, Origin
from tasks.step import step


@step(name="clients on a worker")
def answer(opened: errands.Opened, errand: Errand) -> dict[str, str]:
    return errands.answer(opened, errand)


@step(name="draw on a worker")
def draw(opened: errands.Opened, origin: Origin, orders: list[Order]) -> list[Drawing]:
    return errands.draw(opened, origin, orders)
