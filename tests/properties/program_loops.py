"""Random loops that keep a little of a large value from each step. Their memory must stay flat."""

import random

import numpy as np
from program_rows import OPERATIONS

import cldiff

STEPS = 48
# Each step's value takes 2 MB, so keeping them all would take three times this.
MOST_GROWTH = 32 << 20
_ELEMENTS = 1 << 19

# Each makes `hidden` equal `base * (step + 1)`, in a buffer that the next step lets go of.
SOURCES = [
    "hidden = base * (step + 1); hidden.sum().item()",
    "hidden = (base * (step + 1)).compute()",
    "hidden = cldiff.tensor(array * (step + 1)); hidden.sum().item()",
    "grow(); hidden = state",
    "state.add_(base); cldiff.synchronize(); hidden = state",
]
PIECES = [
    ("{0}[:, 0].clone()", "{0}[:, 0]"),
    ("{0}[-1] * 2",) * 2,
    ("{0}.detach().norm()", "np.linalg.norm({0})"),
    ("{0}.amax(1)", "{0}.max(1)"),
    ("{0}.T[1:3].contiguous()", "{0}.T[1:3]"),
]


class Loop:
    """A loop of a form, which says where its large value comes from and what is kept of it."""

    def __init__(self, form, number):
        choices = random.Random(form)
        rows = random.Random(number).randrange(2, 20) * 16
        self.shape = (rows, _ELEMENTS // rows | 1)
        piece, self.reference = choices.choice(PIECES)
        self.row = choices.choice([name for name, x in OPERATIONS.items() if x.only_moves])
        self.lines = [
            f"for step in range({STEPS}):",
            f"    {choices.choice(SOURCES)}",
            f"    kept.append({piece.format('hidden')})",
            f"    moved.append(table[{self.row!r}](hidden[0, :256]))",
        ]

    def __repr__(self):
        return "\n".join([f"# base: {self.shape}", *self.lines])

    def check(self, names, generator):
        array = generator.random(self.shape, np.float32)
        base, state = cldiff.tensor(array).compute(), cldiff.zeros(self.shape).compute()
        scope = dict(names, array=array, base=base, state=state, kept=[], moved=[])
        scope["grow"] = cldiff.compile(lambda: state.add_(base).sum())
        cldiff.reset_peak_memory_stats()
        before = cldiff.memory_allocated()
        exec("\n".join(self.lines), scope)
        growth = cldiff.max_memory_allocated() - before
        kept, moved = scope["kept"], scope["moved"]
        scope.clear()
        assert growth < MOST_GROWTH, f"memory grew by {growth >> 20} MB"
        array = array.astype(np.float64)
        first = eval(self.reference.format("array"))
        for step in range(STEPS):
            np.testing.assert_allclose(kept[step].numpy(), first * (step + 1), 1e-4)
            wanted = OPERATIONS[self.row].reference(array[0, :256] * (step + 1))
            np.testing.assert_allclose(moved[step].numpy(), wanted, 0, 1e-4)
