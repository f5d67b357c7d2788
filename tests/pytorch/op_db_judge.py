"""Compare cldiff with PyTorch on the sample inputs of PyTorch's own operator database."""

import functools
import random
import traceback
import warnings
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

import cldiff

# The database seeds for every sample, and for each absent device PyTorch then formats the stack.
for _device in (torch.cuda, torch.xpu, torch.mtia):
    _device.manual_seed_all = lambda seed: None

RELATIVE_TOLERANCE = 1e-4
# A sum that cancels keeps the rounding of its terms, and the samples' elements reach 9.
ABSOLUTE_TOLERANCE = 1e-5
SMALLEST_SCALE = 10
HALVES = (torch.float16, torch.bfloat16)
# A part is computed in one program, which is much quicker to build than many.
SAMPLES_PER_PART = 64

# Results that are random or uninitialised cannot be compared.
UNDETERMINED = {
    *("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "multinomial", "normal"),
    *("rand_like", "randint", "randint_like", "randn", "randn_like", "uniform", "rrelu"),
    *("empty", "empty_like", "new_empty", "resize_", "resize_as_"),
    *("dropout", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"),
}

# cldiff has these names, but not what the entries are for: other dtypes.
LEFT_OUT = {"nn.functional.silu.complex"}
# These take or give sparse tensors, which the judge cannot carry across.
LEFT_OUT |= {"sparse.mm.reduce", "to_sparse"}

# On these samples, the rounding of PyTorch's own float32 gradients nears or passes the tolerance.
IN_FLOAT64 = {"logcumsumexp", "nn.functional.ctc_loss"}

# The database spells these differently from the public function.
SPELLINGS = {
    "__rdiv__": lambda x, other: other / x,
    "einsum": lambda operands, equation: cldiff.einsum(equation, operands),
    "nn.functional.embedding": lambda weight, index, **options: cldiff.nn.functional.embedding(
        index, weight, **options
    ),
    "polygamma": lambda x, n: cldiff.polygamma(n, x),
    "special.polygamma": lambda x, n: cldiff.special.polygamma(n, x),
    "where": lambda x, condition, other: cldiff.where(condition, x, other),
    "zero_": lambda x: x.clone().zero_(),
}

# These entries call the public function in a way of their own.
VARIANTS = {
    "linalg.lstsq.grad_oriented": lambda a, b, driver: cldiff.linalg.lstsq(a, b, driver=driver)[:2],
    "linalg.pinv.singular": lambda a, b: cldiff.linalg.pinv(a @ b.mT),
}


def unsigned_singular_factors(U, S, Vh):
    count = S.shape[-1]
    U, Vh = U[..., :count], Vh[..., :count, :]
    return [U.abs(), S, Vh.abs(), U @ Vh]


# The signs of these vectors are arbitrary, so only what does not depend on them is compared.
INVARIANTS = {
    "linalg.eigh": lambda values, V: [values, V.abs(), (V * values[..., None, :]) @ V.mT],
    "linalg.svd": unsigned_singular_factors,
    "svd": lambda U, S, V: unsigned_singular_factors(U, S, V.mT),
}


@dataclass
class Verdict:
    """How the samples of one entry fared. Each refusal and each wrong result has a line."""

    name: str
    agreed: int = 0
    with_gradients: int = 0
    refused: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)

    @property
    def samples(self):
        return self.agreed + len(self.refused) + len(self.wrong)

    def include(self, part):
        self.agreed += part.agreed
        self.with_gradients += part.with_gradients
        self.refused += part.refused
        self.wrong += part.wrong


def counterpart(name):
    """Return cldiff's function, method or property of a name, or None."""
    found = functools.reduce(
        lambda owner, part: getattr(owner, part, None), name.split("."), cldiff
    )
    if name in SPELLINGS:
        return SPELLINGS[name]
    if callable(found) and not isinstance(found, type):
        return found
    member = getattr(cldiff.Tensor, name, None)
    return member.fget if isinstance(member, property) else member


@functools.cache
def offered():
    """Return the entries that cldiff offers, by their full names."""
    entries = {".".join(filter(None, (x.name, x.variant_test_name))): x for x in op_db}
    return {
        name: entry
        for name, entry in sorted(entries.items())
        if entry.name.rpartition(".")[2] not in UNDETERMINED
        and name not in LEFT_OUT
        and entry.supported_dtypes("cpu")
        and counterpart(entry.name) is not None
        and not is_rare(counterpart(entry.name))
    }


def is_rare(function):
    """The rarer operations take only their common arguments, and have `test_rare_names.py`."""
    module = getattr(function, "__module__", None) or ""
    return module.startswith("cldiff.rare") or isinstance(function, functools.partial)


def elements(tensor):
    """Return either library's tensor as an array, with half types in float32."""
    is_half = tensor.is_floating_point() and tensor.element_size() == 2
    return (tensor.float() if is_half else tensor).detach().clone().cpu().numpy()


def widened(item, tensors):
    """Return PyTorch's arguments with float32 for half types. `tensors` collects the pairs."""
    if isinstance(item, torch.Tensor):
        wide = item.detach().to(widened(item.dtype, {}), copy=True)
        return tensors.setdefault(item, wide.requires_grad_(item.requires_grad))
    if isinstance(item, dict):
        return {key: widened(value, tensors) for key, value in item.items()}
    if isinstance(item, (list, tuple)):
        return (list if isinstance(item, list) else tuple)(widened(x, tensors) for x in item)
    return torch.float32 if isinstance(item, torch.dtype) and item in HALVES else item


def translate(item, tensors):
    """Return arguments with cldiff's objects for PyTorch's. `tensors` collects the pairs."""
    if isinstance(item, torch.Tensor):
        if item not in tensors:
            options = {"dtype": translate(item.dtype, {}), "requires_grad": item.requires_grad}
            tensors[item] = cldiff.tensor(elements(item), **options)
        return tensors[item]
    if isinstance(item, (torch.dtype, torch.memory_format, torch.layout)):
        return getattr(cldiff, str(item).removeprefix("torch."), str(item))
    if isinstance(item, torch.nn.PairwiseDistance):
        return cldiff.nn.PairwiseDistance(item.norm, item.eps, item.keepdim)
    if isinstance(item, torch.device):
        return str(item)
    if isinstance(item, dict):
        return {key: translate(value, tensors) for key, value in item.items()}
    if isinstance(item, (list, tuple)):
        return (list if isinstance(item, list) else tuple)(translate(x, tensors) for x in item)
    return item


def leaves(result):
    return [y for x in result for y in leaves(x)] if isinstance(result, (list, tuple)) else [result]


def gradients(library, outputs, inputs, incoming):
    found = library.autograd.grad(outputs, inputs, incoming, allow_unused=True)
    return [library.zeros_like(x) if y is None else y for x, y in zip(inputs, found, strict=True)]


def run_both(entry, sample):
    """Return (label, cldiff's, PyTorch's) for each result, changed argument and gradient.

    For half samples, PyTorch's result in float32 follows.
    """
    tensors = {}
    arguments, keywords = translate(((sample.input, *sample.args), sample.kwargs), tensors)
    function = VARIANTS.get(entry.full_name) or counterpart(entry.name)
    ours = leaves(function(*arguments, **keywords))
    wide, exact = {}, []
    if any(x.dtype in HALVES for x in tensors) or sample.kwargs.get("dtype") in HALVES:
        arguments, keywords = widened(((sample.input, *sample.args), sample.kwargs), wide)
        exact = leaves(entry(*arguments, **keywords))
    theirs = leaves(entry(sample.input, *sample.args, **sample.kwargs))
    pairs = [("number of results", len(ours), len(theirs))]
    if invariants := INVARIANTS.get(entry.name):
        pairs.append(("shapes", *([tuple(x.shape) for x in side] for side in (ours, theirs))))
        ours, theirs = invariants(*ours), invariants(*theirs)
    results = list(zip(ours, theirs, exact or theirs, strict=False))
    pairs += [("result", *result) for result in results]
    # Samples share tensors, so a later one may change these before they are compared.
    pairs += [("argument afterwards", mine, other.clone()) for other, mine in tensors.items()]
    tracked = [
        (mine, other, reference)
        for mine, other, reference in results
        if getattr(other, "requires_grad", False) and getattr(mine, "shape", None) == other.shape
    ]
    inputs = [x for x in tensors if x.requires_grad]
    if tracked and inputs:
        ours, theirs, references = zip(*tracked, strict=True)
        incoming = [torch.randn(x.shape, dtype=x.dtype) for x in theirs]
        expected = gradients(torch, [x.cpu() for x in theirs], inputs, incoming)
        found = gradients(cldiff, ours, *translate((inputs, incoming), tensors))
        if exact:
            exact = gradients(torch, references, *widened((inputs, incoming), wide))
        pairs += [("gradient", *x) for x in zip(found, expected, exact or expected, strict=True)]
    return pairs


def close_in_half(found, theirs, reference):
    """Allow twice PyTorch's own error, and two last places of an element and of a typical one."""
    expected, exact, rounded = map(elements, (theirs, reference, reference.to(theirs.dtype)))
    limits = torch.finfo(theirs.dtype)
    finite = np.abs(exact[np.isfinite(exact)], dtype=np.float64)
    typical = max(limits.tiny, np.median(finite) if finite.size else 0)
    with np.errstate(all="ignore"):
        allowed = np.nan_to_num(abs(expected - exact), posinf=0) + limits.eps * (
            abs(exact) + typical
        )
        # The sums are in float32, and keep its rounding where they cancel.
        allowed = 2 * allowed + ABSOLUTE_TOLERANCE * SMALLEST_SCALE
        is_near = np.isfinite(exact) & (abs(found - exact) <= allowed)
    return is_near | np.isclose(found, np.stack([expected, rounded]), 0, 0, True).any(0)


def difference(ours, theirs, exact=None):
    """Return how two results differ, or None if they agree."""
    if not isinstance(theirs, torch.Tensor):
        return None if type(ours) is type(theirs) and ours == theirs else f"{ours!r} != {theirs!r}"
    if not isinstance(ours, cldiff.Tensor):
        return f"{ours!r} is not a tensor"
    found, expected = elements(ours), elements(theirs)
    if (found.shape, ours.dtype) != (expected.shape, translate(theirs.dtype, {})):
        return f"{ours.dtype}{found.shape} != {theirs.dtype}{expected.shape}"
    close = found == expected
    if theirs.dtype in HALVES:
        exact = exact if getattr(exact, "shape", None) == theirs.shape else theirs
        close = close_in_half(found, theirs, exact)
    elif theirs.is_floating_point():
        finite = np.abs(expected[np.isfinite(expected)], dtype=np.float64)
        scale = max(SMALLEST_SCALE, np.median(finite) if finite.size else 0)
        close = np.isclose(found, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE * scale, True)
    if close.all():
        return None
    return f"{found[~close][:3]} != {expected[~close][:3]} in {(~close).sum()} of {close.size}"


def is_refusal(error):
    """Whether an error names what is unsupported, as opposed to being an accident."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    deliberate = last.line.startswith("raise ") and "cldiff" in last.filename
    return deliberate or (isinstance(error, TypeError) and "keyword argument" in str(error))


def is_arbitrary(name, input, dtype):
    """Whether a type's few values make a sample hold ties or poles, which have no one answer."""
    if dtype in HALVES:
        return name in ("mode", "msort") and input.numel() > 1000
    is_small = dtype in (torch.int8, torch.int16)
    return is_small and (name in ("kthvalue", "mode", "topk") or "polygamma" in name)


def samples_of(name, dtype, most=None, seed=0):
    """Return an entry's samples, or `most` of them. Without float32, it is judged on integers."""
    entry = offered()[name]
    torch.manual_seed(seed)
    random.seed(seed)
    dtype = torch.float64 if name in IN_FLOAT64 and dtype is torch.float32 else dtype
    if not entry.supports_dtype(dtype, "cpu"):
        if dtype is not torch.float32 or not entry.supports_dtype(torch.int64, "cpu"):
            return []
        dtype = torch.int64
    tracked = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
    samples = entry.sample_inputs("cpu", dtype, requires_grad=tracked and dtype.is_floating_point)
    samples = [sample for sample in samples if not sample.kwargs.get("dropout_p")]
    samples = [sample for sample in samples if not is_arbitrary(name, sample.input, dtype)]
    if most is None or most >= len(samples):
        return samples
    return random.Random(f"{name} {seed}").sample(samples, most)


def describe(item):
    if isinstance(item, torch.Tensor):
        return f"{str(item.dtype).removeprefix('torch.')}{list(item.shape)}"
    if isinstance(item, dict):
        return ", ".join(f"{key}={describe(value)}" for key, value in item.items())
    return f"({', '.join(map(describe, item))})" if isinstance(item, (list, tuple)) else repr(item)


def start(name, dtype=torch.float32, most=None, seed=0, part=0):
    """Return a verdict, and the yet unread work of one part of an entry's samples."""
    entry, verdict, pending = offered()[name], Verdict(name), []
    for sample in samples_of(name, dtype, most, seed)[part * SAMPLES_PER_PART :][:SAMPLES_PER_PART]:
        call = describe((sample.input, *sample.args, sample.kwargs))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                pending.append((call, run_both(entry, sample)))
        except Exception as error:
            lines = verdict.refused if is_refusal(error) else verdict.wrong
            lines.append(f"{call}: {type(error).__name__}: {error}")
    return verdict, pending


def conclude(verdict, pending):
    """Read the results of `start`, and complete its verdict."""
    cldiff.synchronize()
    for call, pairs in pending:
        faults = [f"{label}: {text}" for label, *pair in pairs if (text := difference(*pair))]
        if faults:
            verdict.wrong.append(f"{call}: {'; '.join(faults)}")
        else:
            verdict.agreed += 1
            verdict.with_gradients += pairs[-1][0] == "gradient"
    return verdict


def judge(name, dtype=torch.float32, most=None, part=0):
    """Return the verdict on one part. An error while its kernels run counts as wrong."""
    try:
        return conclude(*start(name, dtype, most, part=part))
    except Exception:
        return Verdict(name, wrong=[traceback.format_exc(limit=-2)])
