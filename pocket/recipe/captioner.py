"""Stage: the BLIP captioner."""

import torch
from transformers import (
    BertTokenizer,
    BlipConfig,
    BlipForConditionalGeneration,
    BlipImageProcessor,
    BlipProcessor,
)

from recipe.corpus import Corpus
from recipe.fit import fit, seed_everything
from recipe.project import BUILD
from recipe.styles import SIZE
from recipe.vision import SCALING, TOWER
from recipe.wording import plain_caption


def main() -> None:
    seed_everything()
    corpus = Corpus.load()
    captions = map(plain_caption, corpus.looks(corpus.pick(2000)))
    words = sorted({word for caption in captions for word in caption.split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = BertTokenizer({token: index for index, token in enumerate(tokens)})
    decoder = {
        "vocab_size": len(tokens),
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 1,
        "num_attention_heads": 4,
        "max_position_embeddings": 64,
        "bos_token_id": tokenizer.cls_token_id,
        "eos_token_id": tokenizer.sep_token_id,
        "sep_token_id": tokenizer.sep_token_id,
    }
    model = BlipForConditionalGeneration(BlipConfig(text_config=decoder, vision_config=TOWER))

    def batch_loss(size: int) -> torch.Tensor:
        rows = corpus.pick(size)
        ids = torch.tensor(tokenizer(list(map(plain_caption, corpus.looks(rows)))).input_ids)
        return model(pixel_values=corpus.images(rows), input_ids=ids, labels=ids).loss

    fit("captioner", model, batch_loss)
    model.half().save_pretrained(BUILD / "captioner")
    images = BlipImageProcessor(size={"height": SIZE, "width": SIZE}, **SCALING)
    BlipProcessor(images, tokenizer).save_pretrained(BUILD / "captioner")


if __name__ == "__main__":
    main()
