"""Running a random program in several ways, and comparing each with NumPy in double precision."""

import contextlib
import itertools
import warnings

import numpy as np
from program_loops import Loop
from program_rows import OPERATIONS
from programs import Program

import cldiff
from cldiff.nn import functional as F

TOLERANCE = 1e-4
LONGEST_SOURCE = 300_000
PROGRAMS_IN_A_FORM = 40
_FORMS_FOR_EACH_LOOP = 25

NAMES = {"cldiff": cldiff, "F": F, "inf": np.inf, "nan": np.nan}
NAMES |= {"int32": np.int32, "int64": np.int64, "tensor": cldiff.tensor}
NAMES["table"] = {name: operation.ours for name, operation in OPERATIONS.items()}


def program_for(seed):
    form = seed // PROGRAMS_IN_A_FORM
    return (Loop if (form + 1) % _FORMS_FOR_EACH_LOOP == 0 else Program)(form, seed)


def ways_for(seed):
    """Unfused and replayed runs need kernels of their own, so one program of a form takes them."""
    cheap = ["fused", "unshared"]
    return cheap if seed % PROGRAMS_IN_A_FORM else ["unfused", *cheap, "replayed"]


@contextlib.contextmanager
def never_overwriting():
    """Give each result its own memory. The kernels are the fused run's, so measure them too."""
    # Imported here, so that the other ways can be tried on a release that has no such switch.
    from cldiff.execution import ownership

    with ownership.never_overwriting(), cldiff.profile() as profile:
        yield
    longest = max((len(launch.source) for launch in profile.kernels), default=0)
    assert longest <= LONGEST_SOURCE, f"a kernel has {longest:,} characters"


MODES = {"unfused": cldiff.debug_mode, "unshared": never_overwriting}


def as_function(program, read):
    code = compile("\n".join(program.lines), "<program>", "exec")

    def function(*tensors):
        scope = dict(zip(program.input_shapes, tensors, strict=True))
        scope.update(NAMES, read=read, results=[])
        exec(code, scope)
        results = scope["results"]
        scope.clear()
        return results

    return function


def run(function, inputs):
    tensors = [cldiff.tensor(array, requires_grad=True) for array in inputs.values()]
    results = [*function(*tensors), *tensors]
    grads = [cldiff.zeros_like(x) if x.grad is None else x.grad for x in tensors]
    cldiff.synchronize()
    return [[x.detach().numpy() for x in group] for group in (results, grads)]


def read_now(x):
    return cldiff.tensor(x.detach().numpy())


def draw_arrays(program, generator):
    shapes = program.input_shapes.items()
    return {name: generator.standard_normal(shape, np.float32) for name, shape in shapes}


def recorded(program, generator):
    """Return the program compiled, after a first call on other data."""
    compiled = cldiff.compile(as_function(program, lambda x: x.detach().clone()))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "cldiff.compile runs")
        run(compiled, draw_arrays(program, generator))
    return compiled


def check(program, ways, data_seed):
    """Raise unless each way of running a program gives NumPy's results and derivative."""
    generator = np.random.default_rng(data_seed)
    if isinstance(program, Loop):
        program.check(NAMES, generator)
        return
    inputs, directions = (draw_arrays(program, generator) for _ in range(2))
    directions = {name: array.astype(np.float64) for name, array in directions.items()}
    expected, slope, largest = program.reference(inputs, directions)
    plain, outcomes = as_function(program, read_now), {}
    for way in ways:
        function = recorded(program, generator) if way == "replayed" else plain
        with MODES.get(way, contextlib.nullcontext)():
            results, grads = outcomes[way] = run(function, inputs)
        for at, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            assert_close(result, wanted, TOLERANCE * max(largest, 1), f"{way}: result {at}")
        pairs = list(zip(grads, directions.values(), strict=True))
        norm = np.sqrt(sum(np.square(grad, dtype=np.float64).sum() for grad in grads))
        found = sum((grad * direction).sum() for grad, direction in pairs)
        assert abs(found - slope) <= TOLERANCE * max(norm, largest, 1), f"{way}: gradients"
        for name, grad, first in zip(inputs, grads, outcomes[ways[0]][1], strict=True):
            margin = TOLERANCE * max(np.abs(first).max(), largest, 1)
            assert_close(grad, first, margin, f"{way}: {name}.grad")
    if {"fused", "unshared"} <= outcomes.keys():
        both = (itertools.chain(*outcomes[way]) for way in ("fused", "unshared"))
        for shared, unshared in zip(*both, strict=True):
            assert_close(unshared, shared, 0, "unshared: not the fused run's numbers")


def assert_close(found, wanted, margin, what):
    assert found.shape == wanted.shape, f"{what} has shape {found.shape}, not {wanted.shape}"
    if not np.array_equal(found, wanted):
        wrong = ~np.isclose(found, wanted, 0, margin, equal_nan=True)
        assert not wrong.any(), (
            f"{what}: {wrong.sum()} of {wrong.size} are wrong, "
            f"first {found[wrong][0]:.7g} for {wanted[wrong][0]:.7g}"
        )
