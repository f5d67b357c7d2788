"""Probability distributions to sample from and to differentiate."""

from cldiff.distributions.continuous import Normal as Normal
from cldiff.distributions.continuous import Uniform as Uniform
from cldiff.distributions.discrete import Bernoulli as Bernoulli
from cldiff.distributions.discrete import Categorical as Categorical
from cldiff.distributions.distribution import Distribution as Distribution
from cldiff.distributions.distribution import Independent as Independent
from cldiff.distributions.divergence import kl_divergence as kl_divergence
