"""Probability distributions to sample from and to differentiate."""

from cldiff.distributions.continuous import Normal, Uniform
from cldiff.distributions.discrete import Bernoulli, Categorical
from cldiff.distributions.distribution import Distribution, Independent
from cldiff.distributions.divergence import kl_divergence

__all__ = [
    "Bernoulli",
    "Categorical",
    "Distribution",
    "Independent",
    "Normal",
    "Uniform",
    "kl_divergence",
]
