"""Steps that run on Dask workers."""

from fedfill.engine import dask_worker
from tasks.steps import step

answer = step(dask_worker.answer, name="clients on a worker")
draw = step(dask_worker.draw, name="draw on a worker")
