"""Probability distributions to sample from and to differentiate. Imported at first use."""

from cldiff.distributions import divergence_across, divergence_within  # noqa: F401
from cldiff.distributions.choices import (
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from cldiff.distributions.constraint_registry import biject_to, transform_to
from cldiff.distributions.continuous import Normal, Uniform
from cldiff.distributions.counts import Binomial, Geometric, NegativeBinomial, Poisson
from cldiff.distributions.discrete import Bernoulli, Categorical
from cldiff.distributions.distribution import Distribution, Independent
from cldiff.distributions.divergence import kl_divergence, register_kl
from cldiff.distributions.exp_family import ExponentialFamily
from cldiff.distributions.gamma_family import Chi2, FisherSnedecor, Gamma, InverseGamma
from cldiff.distributions.half_line import (
    Exponential,
    GeneralizedPareto,
    HalfCauchy,
    HalfNormal,
    Pareto,
    Weibull,
)
from cldiff.distributions.matrices import LKJCholesky, Wishart
from cldiff.distributions.mixture import MixtureSameFamily
from cldiff.distributions.multivariate import LowRankMultivariateNormal, MultivariateNormal
from cldiff.distributions.proportions import Beta, ContinuousBernoulli, Dirichlet, Kumaraswamy
from cldiff.distributions.real_line import Cauchy, Gumbel, Laplace, StudentT, VonMises
from cldiff.distributions.relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from cldiff.distributions.transformed import LogisticNormal, LogNormal, TransformedDistribution
from cldiff.distributions.transforms import (
    AbsTransform,
    AffineTransform,
    CatTransform,
    ComposeTransform,
    CorrCholeskyTransform,
    CumulativeDistributionTransform,
    ExpTransform,
    IndependentTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
    PowerTransform,
    ReshapeTransform,
    SigmoidTransform,
    SoftmaxTransform,
    SoftplusTransform,
    StackTransform,
    StickBreakingTransform,
    TanhTransform,
    Transform,
    identity_transform,
)
from cldiff.paths import complete as _complete

_complete(__name__)

__all__ = [
    "AbsTransform",
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "CatTransform",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "ContinuousBernoulli",
    "CorrCholeskyTransform",
    "CumulativeDistributionTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "ExponentialFamily",
    "FisherSnedecor",
    "Gamma",
    "GeneralizedPareto",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "IndependentTransform",
    "InverseGamma",
    "Kumaraswamy",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "LogisticNormal",
    "LowRankMultivariateNormal",
    "LowerCholeskyTransform",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "OneHotCategoricalStraightThrough",
    "Pareto",
    "Poisson",
    "PositiveDefiniteTransform",
    "PowerTransform",
    "RelaxedBernoulli",
    "RelaxedOneHotCategorical",
    "ReshapeTransform",
    "SigmoidTransform",
    "SoftmaxTransform",
    "SoftplusTransform",
    "StackTransform",
    "StickBreakingTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "biject_to",
    "identity_transform",
    "kl_divergence",
    "register_kl",
    "transform_to",
]
