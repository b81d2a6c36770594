"""A generator worker: one diffusion model, kept loaded, drawing one batch at a time."""

import logging

from fedfill.base.hardware import ALL_THREADS, use_threads
from fedfill.storage.mailbox.listener import Listener, RefusalError
from fedfill.storage.mailbox.protocol import Call
from fedfill.storage.message import Message
from fedfill.storage.store import Store
from fedfill.synthesis.generators.diffusion import Diffusion
from fedfill.synthesis.generators.drawing import Drawing
from fedfill.synthesis.generators.job import DRAW, Job, Pictures
from fedfill.synthesis.naming import ClassFinder

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, diffusion: Diffusion) -> None:
        self._diffusion = diffusion

    def listener(self, queue: Store, name: str) -> Listener:
        box = queue / name
        return Listener(box, box, self.respond, offer=self._diffusion.origin.model_dump())

    def respond(self, call: Call, request: Message) -> Message:
        if call.operation != DRAW:
            raise RefusalError("call", "A worker only draws.")
        drawings = self.draw(Job.model_validate(request.fields))
        logger.info("Drew %d images.", len(drawings))
        return Pictures(drawings=drawings).to_message()

    def draw(self, job: Job) -> list[Drawing]:
        diffusion = self._diffusion
        wanted, own = job.origin, diffusion.origin
        if (wanted.model, wanted.revision) != (own.model, own.revision):
            raise RefusalError(
                "model",
                f"The run uses {wanted.model} at {wanted.revision},"
                f" and this worker has {own.model} at {own.revision}.",
            )
        use_threads(ALL_THREADS)
        diffusion.origin, finder = wanted, ClassFinder(job.classes)
        for order in job.orders:
            order.prompt = finder.shorten(order.prompt, order.label, diffusion.fits)
        drawings = diffusion.draw(job.orders)
        for order, drawing in zip(job.orders, drawings, strict=True):
            drawing.prompt = order.prompt
        return drawings
