"""Chooses the back end for each role. Each loads on first use and then stays in memory."""

from functools import cached_property

import torch

from fedfill.base.cancellation import Cancellation
from fedfill.base.hardware import all_like
from fedfill.data.classes import ClassMap
from fedfill.settings import Settings
from fedfill.synthesis.caption_filter import CaptionFilter, FilteredCaptioner
from fedfill.synthesis.captioner import Captioner, TransformersCaptioner
from fedfill.synthesis.embedder import Embedder, SentenceEmbedder
from fedfill.synthesis.generators.drawing import Generator
from fedfill.synthesis.generators.several import Several
from fedfill.synthesis.language.model import LanguageModel
from fedfill.synthesis.naming import ClassFinder
from fedfill.synthesis.prompts.endpoint_writer import EndpointWriter
from fedfill.synthesis.prompts.local_writer import LocalWriter
from fedfill.synthesis.prompts.writing import PromptWriter
from fedfill.synthesis.scorer import ClipScorer


class Backends:
    # The imports are local because each library takes seconds to load, and a run needs few.

    def __init__(
        self,
        settings: Settings,
        classes: ClassMap,
        device: torch.device,
        cancellation: Cancellation,
    ) -> None:
        self._settings, self._classes, self._device = settings, classes, device
        self._cancellation = cancellation
        self._language_models: dict[str, LanguageModel] = {}

    @cached_property
    def captioner(self) -> Captioner:
        settings = self._settings
        captioner = TransformersCaptioner(settings.captioner, self._device, settings.speed)
        return FilteredCaptioner(captioner, self.caption_filter)

    @cached_property
    def caption_filter(self) -> CaptionFilter:
        return CaptionFilter(self._settings.captions, self._device)

    @cached_property
    def scorer(self) -> ClipScorer:
        return ClipScorer(self._settings.scorer.model, self._device)

    @cached_property
    def embedder(self) -> Embedder:
        return SentenceEmbedder(self._settings.embedder, self._device)

    @cached_property
    def writer(self) -> PromptWriter | None:
        """None where the template alone writes the prompts."""
        settings = self._settings.prompts
        if settings.writer == "template":
            return None
        if settings.writer == "openai":
            return EndpointWriter(self.language_model(settings.model), settings)
        return LocalWriter(
            self.language_model(settings.model), settings, ClassFinder(self._classes)
        )

    def language_model(self, name: str, setting: str = "prompts.model") -> LanguageModel:
        """On the back end of `prompts.writer`. Errors name the `setting` that chose it."""
        if name not in self._language_models:
            if self._settings.prompts.writer == "openai":
                from fedfill.synthesis.language.remote import RemoteModel

                self._language_models[name] = RemoteModel(self._settings.prompts, name, setting)
            else:
                from fedfill.synthesis.language.local import LocalModel

                self._language_models[name] = LocalModel(name, self._device, setting)
        return self._language_models[name]

    @cached_property
    def generator(self) -> Generator:
        settings = self._settings.generator
        if settings.gallery is not None:
            from fedfill.synthesis.generators.gallery import Gallery

            return Gallery(settings.gallery, self._classes, self._settings)
        if settings.code:
            from fedfill.synthesis.generators.own import OwnGenerator

            return OwnGenerator(settings.code, settings.batch_on("cpu"))
        if settings.queue:
            from fedfill.synthesis.generators.workers import Workers

            return Workers(settings.queue, self._settings, self._classes, self._cancellation)
        if settings.backend == "openai":
            from fedfill.synthesis.generators.openai_images import OpenAiImages

            return OpenAiImages(settings)
        if settings.backend == "piper":
            from fedfill.synthesis.generators.speech import Speech

            return Speech(self._settings.speech)
        from fedfill.synthesis.generators.sounds import PIPELINES

        pipeline, speed = PIPELINES[self._settings.data.kind], self._settings.speed
        copies = [pipeline(settings, device, speed=speed) for device in all_like(self._device)]
        return Several(copies) if copies[1:] else copies[0]
