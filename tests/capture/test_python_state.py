"""Small programs, each run with and without `compile`, that depend on Python's state or change it.

Each yields whatever it can see. `replays` and `runs_plainly` say what `compile` must make of it.
"""

import argparse
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import io
import itertools
import math
import operator
import random
import sys
import time
import types
import typing

import numpy as np
import pytest
from replay_counts import as_data, counting

import cldiff
from cldiff import nn, optim, tensor

PROGRAMS = {}
SCALE = 2.0


def replays(program):
    PROGRAMS[program] = None
    return program


def runs_plainly(reason):
    return lambda program: PROGRAMS.setdefault(program, reason) and program


def vector(first=1.0):
    return tensor([first, 2.0])


def around(function, *changes):
    """Call a function three times at first, and again after each change."""
    for change in (lambda: None, *changes):
        change()
        for number in range(3):
            yield function(vector(float(number)))


def setting(owner, name, value):
    return functools.partial(setattr, owner, name, value)


def storing(container, key, value):
    return functools.partial(operator.setitem, container, key, value)


def descent():
    weight = nn.Parameter(vector())
    optimizer = optim.SGD([weight], lr=0.5, momentum=0.5)

    def step(x):
        optimizer.zero_grad()
        (weight * x).backward(x)
        optimizer.step()
        return weight.detach().clone()

    return weight, optimizer, step


@replays
def a_global_and_a_modules_attribute(compile):
    config = types.ModuleType("config")
    config.SCALE, globals()["SCALE"] = 3.0, 2.0
    function = compile(lambda x: x * (SCALE + config.SCALE))
    yield from around(function, setting(config, "SCALE", 4.0), storing(globals(), "SCALE", 5.0))


@replays
def class_attributes_and_their_shadows(compile):
    class Base:
        scale = 2.0

    class Config(Base):
        pass

    config = Config()
    changes = [setting(x, "scale", y) for x, y in ((Base, 3.0), (Config, 4.0), (config, 5.0))]
    yield from around(compile(lambda x: x * config.scale), *changes)
    del Config.scale, config.scale
    yield from around(compile(lambda x: x * next(iter([config])).scale), *changes)


@replays
def elements_of_containers(compile):
    weights, table, queue, flags = [2.0], {"a": {"b": 1.0}}, collections.deque([1.0]), {1}
    function = compile(lambda x: x * (weights[-1] + table["a"]["b"] + sum(queue) + len(flags)))
    more = [functools.partial(x, 7.0) for x in (weights.append, queue.append, flags.add)]
    yield from around(function, storing(weights, 0, 3.0), storing(table["a"], "b", 9.0), *more)


@replays
def numbers_that_are_equal_but_not_alike(compile):
    held = [1]
    function = compile(lambda x: (x, held[0]))
    yield from around(function, *(storing(held, 0, x) for x in (1.0, True, 0.0, -0.0, math.nan)))


@replays
def a_dicts_order_and_keys(compile):
    table = {"a": 1.0, "b": 1.0}
    function = compile(lambda x: (x, [*table], table.get("c")))
    yield from around(
        function, lambda: table.update(a=table.pop("a")), lambda: table.update(c=table.pop("a"))
    )


@replays
def an_array_changed_in_place(compile):
    array = np.ones(2, np.float32)
    yield from around(compile(lambda x: x * float(np.prod(array))), storing(array, 0, 5))


@replays
def a_property_and_a_fallback(compile):
    class Annealing:
        def __init__(self):
            self.epoch, self._extra = 1, {"shift": 1.0}

        @property
        def scale(self):
            return 1 / self.epoch

        def __getattr__(self, name):
            return self._extra[name]

    state = Annealing()
    function = compile(lambda x: x * (state.scale + state.shift))
    changes = setting(state, "epoch", 2), storing(state._extra, "shift", 3.0)
    yield from around(function, *changes, setting(state, "shift", 7.0))


@replays
def attributes_that_are_named_by_strings(compile):
    config = argparse.Namespace(rate_0=1.0, rate_1=2.0)
    changes = setting(config, "rate_1", 3.0), setting(config, "extra", 4.0)
    function = compile(lambda x: x * sum(getattr(config, f"rate_{n}") for n in range(2)))
    yield from around(function, changes[0])
    yield from around(compile(lambda x: x * getattr(config, "extra", 1.0)), changes[1])
    yield from around(compile(lambda x: x * len(vars(config))), setting(config, "more", 0))
    getter = operator.attrgetter("rate_0")
    yield from around(compile(lambda x: x * getter(config)), setting(config, "rate_0", 8.0))


@replays
def slots_enums_and_named_tuples(compile):
    @dataclasses.dataclass(slots=True)
    class Config:
        kind: enum.Enum
        pair: tuple

    kinds, pair = enum.Enum("Kind", "A B"), collections.namedtuple("Pair", "low high")
    config = Config(kinds.A, pair(1.0, [2.0]))
    function = compile(lambda x: x * (config.kind.value + config.pair.high[0]))
    yield from around(function, setting(config, "kind", kinds.B), storing(config.pair.high, 0, 5.0))


@replays
def helpers_with_closures_and_defaults(compile):
    shift = 1.0

    def helper(x, factor=2.0, *, more=0.0):
        return x * (factor + more + (lambda: shift)())

    def change():
        nonlocal shift
        shift = 4.0

    bound = functools.partial(cldiff.no_grad()(helper))
    changes = setting(helper, "__defaults__", (3.0,)), storing(helper.__kwdefaults__, "more", 1.0)
    yield from around(
        compile(lambda x: bound(x)), change, *changes, storing(bound.keywords, "more", 9.0)
    )


@replays
def a_method_that_is_replaced(compile):
    class Scaler:
        def __call__(self, x):
            return x * self.factor()

        def factor(self):
            return 2.0

    class Other(Scaler):
        def __call__(self, x):
            return x * 9.0

    scaler = Scaler()
    changes = setting(Scaler, "factor", lambda _: 3.0), setting(scaler, "factor", lambda: 4.0)
    yield from around(compile(scaler), *changes, setting(scaler, "__class__", Other))


@replays
def an_object_argument_whose_field_changes(compile):
    options = argparse.Namespace(scale=2.0, epoch=0)
    function = compile(lambda x, options: x * options.scale)
    for options.epoch in range(24):
        options.scale = 2.0 + options.epoch // 12
        yield function(vector(), options)


@replays
def state_that_is_changed_outside_and_never_read(compile):
    class Trainer:
        def __init__(self):
            self.weight, self.optimizer, _ = descent()
            self.step, self.history, self.batches = 0, [], itertools.count()
            self.more = argparse.Namespace(shift_2=2.0)
            self.config = {"scale": 2.0, "epoch": 0, "verbose": False}

        @compile
        def train(self, x):
            self.optimizer.zero_grad()
            shift = getattr(self.more, f"shift_{len(x)}")
            (self.weight * x).backward(x * (self.config["scale"] + shift))
            self.optimizer.step()
            return self.weight.detach().clone()

    trainer = Trainer()
    for trainer.step in range(24):
        trainer.config["epoch"] = next(trainer.batches)
        trainer.history.append(trainer.train(vector()))
    yield trainer.history


@replays
def a_setting_that_is_put_back(compile):
    state = types.SimpleNamespace(now=types.SimpleNamespace(scale=1.0))
    other = types.SimpleNamespace(scale=2.0)

    @contextlib.contextmanager
    def swapped():
        before, state.now = state.now, other
        yield
        state.now = before

    def function(x):
        with swapped():
            return x * state.now.scale

    yield from around(compile(function), setting(other, "scale", 3.0))


@replays
def a_cache_that_the_first_call_fills(compile):
    cache = {}

    def function(x):
        if "factor" not in cache:
            cache["factor"] = vector(3.0)
        return x * cache["factor"]

    yield from around(compile(function), cache.clear, storing(cache, "factor", vector(7.0)))


@replays
def attributes_that_only_c_code_reads(compile):
    state, other = types.SimpleNamespace(a=1), types.SimpleNamespace(a=1)
    template = "{0.a}"
    for read in (lambda _: f"{state}", lambda _: state == other, lambda _: template.format(state)):
        state.a = 1
        yield from around(compile(read), setting(state, "a", 2))


@replays
def a_cached_function(compile):
    scale = [2.0]
    for decorator in (functools.cache, functools.lru_cache(2)):
        cached = decorator(lambda size: [scale[0] * size])
        yield from around(
            compile(lambda x, cached=cached: x * cached(len(x))[0]),
            storing(scale, 0, scale[0] + 1),
            cached.cache_clear,
            lambda cached=cached: cached(2).insert(0, 7.0),
        )


@replays
def a_new_batch_object_for_each_call(compile):
    @dataclasses.dataclass
    class Batch:
        x: cldiff.Tensor

    @compile
    def function(batch):
        assert batch.x.shape == (2,)
        return getattr(cldiff, "".join("mul"))(batch.x, 2.0)

    yield [function(Batch(vector(float(number)))) for number in range(20)]


@replays
def an_import_and_an_eval_inside(compile):
    module = sys.modules["made_for_a_test"] = types.ModuleType("made_for_a_test")
    module.scale, globals()["SCALE"] = 2.0, 2.0

    def function(x):
        from made_for_a_test import scale

        return x * (scale + eval("SCALE"))

    changes = setting(module, "scale", 3.0), storing(globals(), "SCALE", 5.0)
    yield from around(compile(function), *changes)


@replays
def a_module_that_is_entered_by_a_method(compile):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.dropout, self.scale = nn.Dropout(1.0), 2.0

        def encode(self, x):
            return self.dropout.forward(x) * self.scale

    model = Model()
    changes = model.eval, setting(model, "scale", 3.0), model.train, setting(model.dropout, "p", 0)
    replace = storing(vars(model), "dropout", nn.Dropout(1.0))
    yield from around(compile(lambda x: model.encode(x)), *changes, replace)


@replays
def hooks_that_come_and_go(compile):
    weight, _, step = descent()
    layer, handles, factor = nn.Identity(), [], [2.0]
    yield from around(
        compile(lambda x: step(layer(x))),
        lambda: handles.append(weight.register_hook(lambda grad: grad * factor[0])),
        storing(factor, 0, 3.0),
        lambda: handles.pop().remove(),
        lambda: handles.append(layer.register_forward_hook(lambda _, x, y: y * factor[0])),
        lambda: handles.pop().remove(),
    )


@replays
def an_optimizer_that_is_changed_outside(compile):
    weight, optimizer, step = descent()
    group = optimizer.param_groups[0]
    yield from around(
        compile(step),
        storing(group, "lr", 0.25),
        optimizer.state.clear,
        lambda: optimizer.state[weight].update(momentum_buffer=vector()),
        lambda: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())),
        storing(group, "momentum", 0),
        group["params"].clear,
    )


@replays
def tensors_that_change_their_memory_or_flags(compile):
    held = vector()
    yield from around(
        compile(lambda x: (x * held, held.requires_grad)),
        setting(held, "data", vector(5.0)),
        held.requires_grad_,
        held.detach_,
    )


@replays
def a_float_argument(compile):
    function = compile(lambda x, s: (x * (1 - s) if isinstance(s, float) and s > 2 else x * s, s))
    nested = compile(lambda x, weights: (x * weights["a"][0], weights))
    for number in range(40):
        weights = {"a": (number / 8,)}
        yield function(vector(), number / 8), nested(vector(), weights), weights


@replays
def a_float_that_c_code_reads(compile):
    for read in (np.exp, math.exp, lambda s: float(type(s) is float), lambda s: float(f"{s:.1f}")):
        function = compile(lambda x, s, read=read: x * float(read(s)))
        yield [function(vector(), s) for s in (0.5, 1.5, 2.5, 0.5, 2.5, 3.5)]


@replays
def returned_aliases(compile):
    state = vector()

    @compile
    def function(a):
        new = a * 2.0
        return a, a[0], a.detach(), state, state[1:], new, new, new[:1], new.expand(2, 2).T

    for number in range(4):
        x = vector(float(number))
        results = function(x)
        for result in results[1:-1]:
            result.mul_(2.0)
        yield x, state, results, [results[0] is x, results[3] is state, results[5] is results[6]]


@replays
def arguments_that_share_memory(compile):
    state = vector()

    @compile
    def function(a, b):
        a.mul_(2.0)
        return b * 1.0, state * 1.0, a is b, a is state

    for _ in range(2):
        x, y = vector(), vector()
        for pair in [(x, y), (x, x), (x, x.detach()), (state, y), (state.detach(), state)]:
            yield function(*pair), x, y


@replays
def views_as_arguments(compile):
    data = cldiff.arange(60.0).view(20, 3)
    function = compile(lambda rows: (rows[1:].detach() * 2.0, rows[:1]))
    for row in [*data, *data]:
        product, first = function(row[:3])
        first.add_(1)
        yield product
    yield data


@replays
def an_argument_that_is_made_to_need_a_gradient(compile):
    @compile
    def function(x):
        (x.requires_grad_() * x).backward(x.detach())

    for number in range(3):
        function(x := vector(float(number)))
        yield x, x.grad


@replays
def results_of_other_classes(compile):
    class Pair(typing.NamedTuple):
        first: cldiff.Tensor
        second: int

    @dataclasses.dataclass
    class Output:
        pair: Pair
        more: dict

    shared = [1]
    function = compile(lambda x: Output(Pair(x * 2.0, 1), collections.OrderedDict(a=shared, b=[])))
    for output in around(function):
        output.more["b"].append(1)
        yield vars(output), output.more["a"] is shared


@runs_plainly("it changes `count`")
def a_trainer_that_steps_on_every_fourth_call(compile):
    class Trainer:
        count, (weight, optimizer, _) = 0, descent()

        @compile
        def step(self, x):
            (self.weight * x).backward(x)
            self.count += 1  # here
            if self.count % 4 == 0:
                self.optimizer.step()

    trainer = Trainer()
    yield [trainer.step(vector()) for _ in range(9)], trainer.weight, trainer.count


@runs_plainly("it changes `total`")
def a_tensor_that_is_rebound(compile):
    total = vector()

    @compile
    def function(x):
        nonlocal total
        total = total * x  # here

    yield [*around(function)], total


@runs_plainly("it changes `log`")
def a_list_that_grows_by_an_operator(compile):
    log = []

    @compile
    def function(x):
        alias = log  # here
        alias += [1]

    yield [*around(function)], log


@runs_plainly("it changes `array`")
def an_array_that_is_changed_inside(compile):
    array = np.zeros(2)
    yield [*around(compile(lambda x: x * float(np.add(array, 1, out=array)[0])))]  # here


@runs_plainly("it changes an argument")
def a_dict_argument_that_is_filled(compile):
    function = compile(lambda x, cache: cache.update(h=x * 2.0))  # here
    for number in range(4):
        function(vector(float(number)), cache := {})
        yield cache


@runs_plainly("`beta`")
def numpys_random_numbers(compile):
    np.random.seed(0)
    yield from around(compile(lambda x: x * np.random.beta(1, 1)))  # here


@runs_plainly("`uniform`")
def pythons_random_numbers(compile):
    random.seed(0)
    yield from around(compile(lambda x: x * random.uniform(0, 1)))  # here


@runs_plainly("`batches`")
def an_iterator_in_a_loop(compile):
    batches = iter([1.0, 2.0, 3.0])

    def function(x):
        for factor in batches:  # here
            return x * factor

    yield from around(compile(function))


@runs_plainly("`clock`")
def a_c_function_behind_a_partial(compile):
    clock = functools.partial(time.monotonic_ns)
    function = compile(lambda: clock())  # here
    yield [function() <= (time.sleep(0.001), now := clock())[1] <= function() for _ in range(3)]
    yield now > 0


@runs_plainly("it calls `print`")
def printing(compile):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        yield from around(compile(lambda x: print(x * 2.0)))  # here
    yield output.getvalue()


@runs_plainly("it needs a tensor's value")
def reading_a_value_between_writes(compile):
    state = vector()

    def function(x):
        state.mul_(2.0)
        first = (x * state)[0].item()  # here
        return x.mul_(first), state.mul_(2.0)

    yield from around(compile(function))


@runs_plainly("it needs a tensor's value")
def an_index_that_gives_a_view(compile):
    function = compile(lambda x, index: x[index].mul_(2.0))  # here
    for index in (0, 1, 1):
        function(x := vector(), tensor(index))
        yield x


@runs_plainly("it changes `group`")
def a_warm_up_inside_the_step(compile):
    _, optimizer, step = descent()
    group = optimizer.param_groups[0]

    def function(x):
        group["lr"] *= 0.5  # here
        return step(x)

    yield from around(compile(function))


@runs_plainly("it needs a tensor's value")
def a_tensor_as_the_rate(compile):
    weight, optimizer, _ = descent()
    rate, weight.grad = tensor(0.125), vector()
    optimizer.param_groups[0]["lr"] = rate
    yield from around(compile(lambda x: optimizer.step()), lambda: rate.mul_(2.0))  # here
    yield weight


@runs_plainly("whose gradient flows to earlier operations")
def a_tensor_that_gains_a_history(compile):
    held, weight = vector(), vector().requires_grad_()
    function = compile(lambda x: x * held)  # here
    function(vector()), held.mul_(weight), function(vector()).backward(vector())
    yield weight.grad


@runs_plainly("it changes `rate`")
def a_float_that_is_stored(compile):
    state = types.SimpleNamespace(rate=1.0)

    @compile
    def function(rate):
        state.rate = rate / 2  # here

    for rate in (2.0, 4.0, 6.0, 8.0):
        function(rate)
        yield state.rate


@runs_plainly("generator")
def a_generator_function(compile):
    def function(x):
        yield x * 2.0

    yield [[*each] for each in [compile(function)(vector())]]  # here


@runs_plainly("captured 16 times, for changes to `count`")
def a_counter_that_is_read_inside(compile):
    count = 0
    function = compile(lambda x: x * count)  # here
    for _ in range(20):
        count += 1
        yield function(vector())


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_compile_changes_nothing(program):
    expected = [as_data(seen) for seen in program(lambda function: function)]
    with counting() as counts:
        assert [as_data(seen) for seen in program(cldiff.compile)] == expected
    if PROGRAMS[program] is None:
        assert [str(warning.message) for warning in counts.warnings] == []
        assert counts.replays >= counts.captures / 3 > 0
    else:
        (warning,) = counts.warnings
        assert PROGRAMS[program] in str(warning.message)
        assert f"{__file__}:{warning.lineno}" in str(warning.message)
        with open(warning.filename, encoding="utf-8") as file:
            assert file.readlines()[warning.lineno - 1].endswith("# here\n")
        assert counts.replays == 0 and counts.captures <= 16
