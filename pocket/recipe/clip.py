"""Stage: the CLIP model that scores pictures against text."""

import torch
from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel, CLIPProcessor, CLIPTokenizer

from recipe.corpus import Corpus
from recipe.fit import fit, seed_everything
from recipe.project import BUILD
from recipe.styles import SIZE, UNSAID
from recipe.text_encoder import text_config
from recipe.vision import SCALING, TOWER
from recipe.wording import forget, free_caption


def contrastive_loss(logits: torch.Tensor, matches: torch.Tensor) -> torch.Tensor:
    """Cross-entropy by row, with the target spread evenly over the row's matches."""
    return torch.nn.functional.cross_entropy(logits, matches / matches.sum(1, keepdim=True))


def main() -> None:
    seed_everything()
    corpus = Corpus.load()
    tokenizer = CLIPTokenizer.from_pretrained(BUILD / "text_encoder")
    model = CLIPModel(
        CLIPConfig(text_config=text_config(tokenizer), vision_config=TOWER, projection_dim=64)
    )

    def batch_loss(size: int) -> torch.Tensor:
        rows = corpus.pick(size)
        # Captions that leave the colours out cannot be matched without reading the digit.
        said = [forget(look, 0.6) for look in corpus.looks(rows)]
        text = tokenizer(list(map(free_caption, said)), padding=True, truncation=True)
        logits = model(torch.tensor(text.input_ids), corpus.images(rows)).logits_per_text
        stated = torch.tensor(said)[:, None]
        matches = ((stated == corpus.attributes[rows]) | (stated == UNSAID)).all(-1).float()
        return (contrastive_loss(logits, matches) + contrastive_loss(logits.T, matches.T)) / 2

    fit("clip", model, batch_loss)
    model.half().save_pretrained(BUILD / "clip")
    images = CLIPImageProcessor(size={"shortest_edge": SIZE}, crop_size=SIZE, **SCALING)
    CLIPProcessor(images, tokenizer).save_pretrained(BUILD / "clip")


if __name__ == "__main__":
    main()
