"""The public lists that a private summary chooses from."""

from itertools import permutations

from fedfill.settings.privacy import PrivacySettings

PHOTOGRAPHS = (
    "a photograph in daylight", "a photograph at night", "a photograph indoors",
    "a photograph in a street", "a photograph in a field", "a photograph in a forest",
    "a photograph by the water", "a photograph in snow", "a photograph on a desk",
    "a product photograph on a white background", "a close-up photograph", "an aerial photograph",
    "a black and white photograph", "a blurry, low-resolution photograph", "a webcam picture",
    "a pencil sketch", "a line drawing on white paper", "a doodle", "a cartoon", "clip art",
    "an oil painting", "a watercolour", "a 3D rendering", "an infographic", "a scanned document",
    "an X-ray", "a CT scan", "an MRI scan", "an ultrasound image", "a stained microscope slide",
    "a dermoscopy image", "a photograph of the retina", "an endoscopy image",
)  # fmt: skip
COLOURS = ("black", "white", "red", "green", "blue", "yellow", "orange", "purple", "grey")


def public_styles(settings: PrivacySettings) -> list[str]:
    if settings.styles == "colours":
        return [
            f"a {ink} figure on a {paper} background" for ink, paper in permutations(COLOURS, 2)
        ]
    return list(dict.fromkeys(PHOTOGRAPHS if settings.styles == "photographs" else settings.styles))
