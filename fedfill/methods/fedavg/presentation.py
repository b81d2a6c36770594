"""What a report says of clients that keep layers of their own."""

from fedfill.engine.presentation import Presentation, Summary


class OwnLayers(Presentation):
    def notes(self, summary: Summary) -> list[str]:
        if not (own := summary.get("own_models")):
            return []
        return [f"With their own layers, clients' models score {own['accuracy']:.1%} on average."]


PRESENTATION: Presentation = OwnLayers()
