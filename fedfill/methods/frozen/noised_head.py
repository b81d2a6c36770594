"""A head from noised sums: Fed3R's ridge regression, on what stands clear of the noise.

It has no bias and its rows are of equal length, so it needs no count to be exact.
"""

import math

import torch
from torch import Tensor

from fedfill.methods.frozen.noised_sums import FEATURES, MOMENTS, UnitSums
from fedfill.training.classifier import Weights

LEAST_RIDGE = 0.03  # of the mean variance
TRUSTED_NOISE = 20  # likewise: noise at which the real and the synthetic moments count the same
MISS = 0.05  # of a synthetic mean from its real one, in samples' variances
LEAST_SIGNAL = 0.25  # of a mean's square. If noise explains more, the class is hardly answered
LEAD = 4  # of a class's logit over the next, at its own mean


def noised_head(real: UnitSums, deviation: float, synthetic: UnitSums | None = None) -> Weights:
    width = real.features.shape[1]
    means, noise = real.means, (deviation / FEATURES / real.patients[:, None]) ** 2
    blur = deviation / MOMENTS / real.count * math.sqrt(width / 2)
    moment = _denoised(real.second_moment(), blur)
    if synthetic:
        means, noise = _blended(real, noise, synthetic), 0 * noise
        trust = blur / (blur + TRUSTED_NOISE / width)
        moment, blur = moment.lerp(synthetic.second_moment(), trust), (1 - trust) * blur
    inverse = (moment + max(blur, LEAST_RIDGE / width) * torch.eye(width)).inverse()
    squares = ((rows := means @ inverse) * means).sum(1, keepdim=True)
    squares = torch.maximum(squares - noise * inverse.trace(), LEAST_SIGNAL * squares)
    rows = rows / squares.sqrt().clamp(min=1e-12)
    logits = means @ rows.T
    leads = (logits.diag() - logits.clone().fill_diagonal_(-math.inf).amax(1)).abs()
    weight = (rows - rows.mean(0)) * LEAD / leads.median().clamp(min=1e-6) / real.length
    return {"weight": weight.float(), "bias": torch.zeros(len(weight))}


def _denoised(moment: Tensor, blur: float) -> Tensor:
    """Noise alone gives eigenvalues up to twice `blur`, and moves and turns those beyond.

    Both are known (Benaych-Georges and Nadakuditi, 2011). What is left of the trace, which is 1, is
    spread evenly.
    """
    seen, axes = torch.linalg.eigh(moment)
    true = (seen + (seen.square() - 4 * blur**2).clamp(min=0).sqrt()) / 2
    kept = (true - blur**2 / true).where(seen > 2 * blur, 0)
    return axes * (kept + (1 - kept.sum()).clamp(min=0) / len(kept)) @ axes.T


def _blended(real: UnitSums, noise: Tensor, synthetic: UnitSums) -> Tensor:
    """The real means count along those axes on which samples vary by more than the noise."""
    variances, axes = torch.linalg.eigh(synthetic.second_moment())
    prior = MISS * (variances + 0.1 / len(variances))
    say = prior / (prior + noise + variances / real.patients[:, None])
    say = say.where(synthetic.counts[:, None] > 0, 1)
    return synthetic.means + ((real.means - synthetic.means) @ axes * say) @ axes.T
