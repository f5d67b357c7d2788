"""Random training programs whose state lives in Python, and changes inside and between calls.

Their arithmetic is one of a few formulas with no sums, so they share kernels and agree exactly.
"""

import random
import textwrap

PRELUDE = """
import collections, contextlib, dataclasses, functools, itertools, random, types
import numpy as np
import cldiff
from cldiff import nn, optim

def vector(first):
    return cldiff.tensor([float(first), 2.0])

@dataclasses.dataclass(slots=True)
class Slotted:
    value: object

class Settings:
    shared = 1.0
    def __init__(self):
        self.own, self._hidden, self.step = 1.0, 1.0, 0
    @property
    def computed(self):
        return self._hidden
    @computed.setter
    def computed(self, value):
        self._hidden = value
    def get(self, name):
        return getattr(self, name)

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.gain, self.inner = nn.Parameter(vector(1)), 1.0, nn.Dropout(0.0)
    def forward(self, x, factor):
        return x * self.weight * (factor + self.gain + self.training + self.inner.p)

def first(items):
    return next(iter(items))

GLOBAL, TENSOR = 1.0, vector(3)
module = types.ModuleType("config")
module.value = 1.0
"""
SETUP = """
closed, held = 1.0, vector(4)
settings, slotted, model = Settings(), Slotted(1.0), Model()
table = {"a": 1.0, "deep": {"list": [1.0, 1.0]}, "tensor": vector(5)}
queue, array, log = collections.deque([1.0]), np.ones(2), []
options, extras = types.SimpleNamespace(value=1.0), {"value": 1.0}
counter, draws, numbers = itertools.count(), random.Random(0), np.random.default_rng(0)
optimizer = optim.SGD(model.parameters(), lr=0.125, momentum=0.5)
data, total, scale, seen = cldiff.tensor(np.arange(8, dtype=np.float32) / 8), vector(0), 1.0, []
def helper():
    return closed
"""
# Each place that holds a number, with other ways to read it.
PLACES = {
    "closed": ["helper()", "(lambda: closed)()"],
    "GLOBAL": ["eval('GLOBAL')"],
    "module.value": ["vars(module)['value']"],
    "settings.own": ["settings.get('own')", "first([settings]).own", "getattr(settings, 'own', 0)"],
    "Settings.shared": ["settings.shared", "type(settings).shared"],
    "settings.computed": ["settings._hidden", "[s.computed for s in (settings,)][0]"],
    "slotted.value": [
        "dataclasses.astuple(slotted)[0]",
        "(slotted if total is not None else 0).value",
    ],
    "table['a']": ["table.get('a')", "first(table.values())", "{**table}['a']"],
    "table['deep']['list'][1]": ["sum(table['deep']['list'])", "table['deep']['list'][-1]"],
    "queue[0]": ["max(queue)"],
    "array[0]": ["float(array.sum())"],
    "model.gain": ["first(model.modules()).gain"],
    "options.value": ["functools.partial(getattr, options)('value')"],
    "extras['value']": ["first(extras.items())[1]"],
    "optimizer.param_groups[0]['lr']": ["first(optimizer.param_groups)['lr']"],
}
TENSORS = ["held", "TENSOR", "table['tensor']"]
# What a replay could repeat, and what it could not.
HARMLESS = [
    *["factor += {read}"] * 6,
    "if {read} > 1:\n    factor *= 0.5",
    "for _ in range(int({read}) % 3):\n    factor += 1",
    "factor += scale",
    "factor += 1 if isinstance(scale, float) and scale > 1 else 0",
    "{place} = {number}",
    "before, {place} = {place}, {number}\nfactor += {read}\n{place} = before",
    "if {read} > 100:\n    log.append(next(counter))",
    "try:\n    factor += settings.extra\nexcept AttributeError:\n    pass",
    "model.train()",
    "factor += len(log)",
]
EFFECTS = [
    "{place} += 0.25",
    "if {read} < 2:\n    {place} = 2.0",
    "log.append(1)",
    "factor += next(counter) % 2",
    "for n in counter:\n    factor += n % 2\n    break",
    "factor += draws.randrange(3)",
    "factor += int(numbers.integers(3))",
    "factor += x.tolist()[1]",
    "factor += float(np.floor(scale))",
    "{tensor} = x.detach()",
    "array.__imul__(0.5)",
]
# The arithmetic, and what the caller does with the result.
BODIES = {
    "model.zero_grad()\ny = forward(x, factor)\ny.backward({tensor})\n"
    "optimizer.step()\nreturn y": "",
    "forward(x, factor).backward({tensor})\nreturn model.weight.grad": "",
    "return forward(x, factor)": "optimizer.zero_grad(); y.backward(held); optimizer.step()",
    "total.add_(x * factor)\nreturn {{'total': total, 'x': x[:1], 'factor': factor}}": "",
}
CHANGES = [
    *["{place} = {number}"] * 8,
    "{tensor} = vector({number})",
    "{tensor}.copy_(vector({number}))",
    "scale += 0.25",
    "scale += 0.25",
    "settings.step += 1",
    "settings.extra = {number}",
    "settings = Settings()",
    "options = types.SimpleNamespace(value={number})",
    "table['deep'] = {{'list': [{number}, 1.0]}}",
    "queue.appendleft({number})",
    "log.append(0)",
    "model.train(not model.training)",
    "model.weight.data = vector({number})",
    "model.weight.grad = None",
    "optimizer.state.clear()",
    "seen.append(model.weight.grad)",
]
ARGUMENTS = ["vector({number})", "vector({number})", "data[{start}:][:2]", "{tensor}"]
FORMS = [
    "{step}\nstep = compile(step)",
    "{step}\nstep = compile(functools.partial(step))",
    "{step}\nclass Trainer:\n    @compile\n    def run(self, *a):\n        return inner(*a)\n"
    "inner, step = step, Trainer().run",
    "{step}\nforward = compile(model)",
]


def write_program(number):
    """Return the source of `main(compile)`, which returns all that the program saw."""
    choices = random.Random(number)
    places = choices.sample(sorted(PLACES), choices.randint(1, 4))

    def fill(template):
        place = choices.choice(places)
        return template.format(
            place=place,
            read=choices.choice([place, *PLACES[place]]),
            number=choices.choice([0.5, 1.0, 2.0, 3.0]),
            tensor=choices.choice(TENSORS),
            start=choices.randrange(6),
        )

    lines = choices.choices(HARMLESS, k=choices.randint(1, 5))
    if choices.random() < 0.3:
        lines.insert(choices.randint(0, len(lines)), choices.choice(EFFECTS))
    body, afterwards = choices.choice(sorted(BODIES.items()))
    declared = ["global GLOBAL, TENSOR", "nonlocal closed, held", "factor = 0.25"]
    inside = textwrap.indent("\n".join([*declared, *map(fill, lines), fill(body)]), "    ")
    step = f"def step(x, scale, options, extras):\n{inside}"
    main = [
        "global GLOBAL, TENSOR",
        SETUP,
        "forward = model",
        choices.choice(FORMS).format(step=step),
    ]
    for _ in range(choices.randint(6, 14)):
        main += map(fill, choices.choices(CHANGES, k=choices.choice([0, 0, 0, 1, 1, 2])))
        main += [f"y = step({fill(choices.choice(ARGUMENTS))}, scale, options, extras)", afterwards]
        main.append("cldiff.synchronize()")  # Otherwise each run of calls fuses into new kernels.
        main.append(f"seen.append([y, {', '.join(places)}, len(log)])")
    main.append(f"return seen, total, model.weight, model.weight.grad, {', '.join(TENSORS)}")
    return f"{PRELUDE}\ndef main(compile):\n" + textwrap.indent("\n".join(main), "    ")
