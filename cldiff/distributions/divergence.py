"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

from __future__ import annotations

import math

from cldiff.distributions.continuous import Normal
from cldiff.distributions.discrete import Categorical
from cldiff.distributions.distribution import Distribution, Independent
from cldiff.ops.tensor import Tensor


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the divergence of `q` from `p`: both Normal, Categorical or Independent."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
        return (ratio.square() + gap.square() - 1) / 2 - ratio.log()
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        impossible, missed = p.probs == 0, q.probs == 0
        terms = p.probs * (p.logits - q.logits).masked_fill(impossible | missed, 0)
        return terms.masked_fill(missed & ~impossible, math.inf).sum(-1)
    if (
        isinstance(p, Independent)
        and isinstance(q, Independent)
        and p.reinterpreted_batch_ndims == q.reinterpreted_batch_ndims
    ):
        return p._total(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(
        f"kl_divergence: no formula for {type(p).__name__} and {type(q).__name__}"
    )
