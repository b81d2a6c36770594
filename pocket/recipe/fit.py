"""The training loop that all pocket models share."""

import random
from collections.abc import Callable

import torch
from torch import nn
from tqdm import trange

from recipe.project import PARAMS


def seed_everything() -> None:
    random.seed(PARAMS["seed"])
    torch.manual_seed(PARAMS["seed"])


def fit(stage: str, model: nn.Module, batch_loss: Callable[[int], torch.Tensor]) -> None:
    """Minimise `batch_loss(batch_size)` with AdamW, warming up and then decaying to zero."""
    steps, batch, rate = (PARAMS[stage][key] for key in ("steps", "batch", "rate"))
    optimiser = torch.optim.AdamW(model.parameters(), rate, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min((step + 1) / 150, 1.0, (steps - step) / (0.6 * steps))
    )
    model.train()
    progress = trange(steps, desc=stage, mininterval=10)
    recent = 0.0
    for _ in progress:
        loss = batch_loss(batch)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        recent += 0.02 * (loss.item() - recent)
        progress.set_postfix(loss=f"{recent:.4f}", refresh=False)
    model.eval()
