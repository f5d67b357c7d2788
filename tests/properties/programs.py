"""The steps that random programs are made of."""

import contextlib
import math
import random

from program_rows import OPERATIONS
from program_writer import LARGE_PRIMES, MOST_ELEMENTS, DoesNotFit, Writer, require

# Repeats make a kind of step more likely.
KINDS = (
    *("elementwise", "binary", "binary", "reduction", "reduction", "rows", "matmul", "convolution"),
    *("view", "view", "view", "rearrange", "write", "write", "update", "read", "backward"),
    *("row", "row", "row", "sized", "sized", "non_finite", "non_finite"),
    *("chain", "chain", "nested_write", "nested_write"),
)


class Program(Writer):
    """A few steps of a form, a backward pass, and some results."""

    def __init__(self, form, number):
        super().__init__(number)
        outline = random.Random(form)
        self.form.seed(outline.random())
        self.input(self.shape())
        self._next_row, self._watched = form, []
        kinds = ["row", *outline.choices(KINDS, k=outline.randint(3, 9))]
        for kind in outline.sample(kinds, len(kinds)):
            # A step that draws more or less in one program leaves the others as they are.
            self.form.seed(outline.random())
            with contextlib.suppress(DoesNotFit):
                getattr(self, kind)(self.pick())
        self.backward(self.names[-1])
        sampled = outline.sample(self.names, min(2, len(self.names)))
        for name in dict.fromkeys([self.names[-1], *self._watched, *sampled]):
            self.both(f"results.append({name}.detach().clone())", f"results.append({name}.copy())")

    def elementwise(self, x):
        forms = [
            ("{0}.tanh()", "np.tanh({0})"),
            ("{0}.sin()", "np.sin({0})"),
            ("{0}.sigmoid()", "1 / (1 + np.exp(-{0}))"),
            ("(-{0} * {0}).exp()", "np.exp(-{0} * {0})"),
            ("({0} * {0} + 1).log()", "np.log({0} * {0} + 1)"),
            ("({0} * {0} + 1).rsqrt()", "1 / np.sqrt({0} * {0} + 1)"),
            ("({0} - 0.1234).relu()", "np.where({0}.real > 0.1234, {0} - 0.1234, 0)"),
            ("0.3 - {0} * 0.7", "0.3 - {0} * 0.7"),
            ("{0}.double().float()", "{0}"),
            # What a half type rounds away is added back, and small integers are exact in any type.
            ("({0} - {0}.detach().half()) + {0}.detach().half().neg().neg()", "{0}"),
            (
                "{0} * (({0} > 0.1234).bfloat16() * 3 - 2) / 2",
                "{0} * np.where({0}.real > 0.1234, 0.5, -1)",
            ),
            (
                "{0} * (({0} > 0.1234).char() * 2 - 1).short()",
                "{0} * np.where({0}.real > 0.1234, 1, -1)",
            ),
            ("{0}.clone()", "{0}"),
            ("{0} * {0}.detach().tanh()", "{0} * np.tanh({0}.real)"),
        ]
        self.new(*(form.format(x) for form in self.form.choice(forms)))

    def binary(self, x):
        other = self.operand(self.array(x).shape, may_grow=True)
        forms = [
            ("{0} + {1}",) * 2,
            ("{0} - {1}",) * 2,
            ("{0} * {1}.tanh()", "{0} * np.tanh({1})"),
            ("{0} / ({1} * {1} + 1)",) * 2,
            ("cldiff.where({1} > 0.1234, {0}, {1})", "np.where({1}.real > 0.1234, {0}, {1})"),
        ]
        self.new(*(form.format(x, other) for form in self.form.choice(forms)))

    def reduction(self, x):
        shape = self.array(x).shape
        axes = tuple({self.axis(x) for _ in range(self.form.randint(1, 3))})
        scale = math.prod(shape[axis] for axis in axes) ** -0.75
        keep = self.form.random() < 0.6
        forms = [
            ("{0}.sum({1}, True) * {2}", "{0}.sum({1}, keepdims=True) * {2}"),
            ("{0}.mean({1}, True)", "{0}.mean({1}, keepdims=True)"),
            ("{0}.amax({1}, True)", "amax({0}, {1})"),
            ("{0}.logsumexp({1}, True)", "np.log(np.exp({0}).sum({1}, keepdims=True))"),
        ]
        ending = "" if keep else f".squeeze({axes})"
        self.new(*(f"({x_.format(x, axes, scale)}){ending}" for x_ in self.form.choice(forms)))

    def rows(self, x):
        axis = self.axis(x)
        forms = [
            ("{0}.softmax({1})", "softmax({0}, {1})"),
            ("{0} - {0}.mean({1}, True)", "{0} - {0}.mean({1}, keepdims=True)"),
            ("{0}.cumsum({1}) * {2}",) * 2,
            ("{0}.sort({1}).values.detach() + {0}", "np.sort({0}.real, {1}) + {0}"),
        ]
        scale = self.array(x).shape[axis] ** -0.75
        self.new(*(form.format(x, axis, scale) for form in self.form.choice(forms)))

    def matmul(self, x):
        require(self.array(x).ndim > 0)
        length = self.array(x).shape[-1]
        columns = self.size(MOST_ELEMENTS // max(length, self.array(x).size // length))
        if self.array(x).ndim > 1 and self.form.random() < 0.3:
            require(self.array(x).size // length * self.array(x).shape[-2] <= MOST_ELEMENTS)
            other = f"{x}.swapaxes(-1, -2)"
        elif self.form.random() < 0.5:
            other = f"{self.input((columns, length))}.T"
        else:
            other = self.input((length, columns))
        self.new(f"{x} @ {other} * {length**-0.75}")

    def convolution(self, x):
        require(self.array(x).size <= 4000)
        shape = self.regrouped(self.array(x).shape, 4)
        stride, padding = self.form.randint(1, 2), self.form.randint(0, 1)
        window = [self.form.randint(1, min(size + 2 * padding, 3)) for size in shape[2:]]
        channels = self.size(MOST_ELEMENTS // (self.array(x).size * 9))
        weight = self.input((channels, shape[1], *window))
        image, scale = f"{x}.reshape({shape})", (shape[1] * math.prod(window)) ** -0.75
        self.new(
            f"F.conv2d({image}, {weight}, None, *{self.integers((stride, padding))}) * {scale}",
            f"convolve({image}, {weight}, {stride}, {padding}) * {scale}",
        )

    def view(self, x):
        array = self.array(x)
        order = tuple(self.form.sample(range(array.ndim), array.ndim))
        shape = self.integers(self.regrouped(array.shape, self.form.randint(1, 4)))
        grown = self.integers((self.size(MOST_ELEMENTS // array.size), *array.shape))
        forms = [
            (f"{x}.reshape({shape})",) * 2,
            (f"{x}.permute({order})", f"{x}.transpose({order})"),
            (f"{x}[{self.slices(array.shape)}]",) * 2,
        ] * 2
        if array.ndim < 4:
            forms.append((f"{x}.expand({grown})", f"np.broadcast_to({x}, {grown})"))
        if array.ndim > 1:
            forms.append((f"{x}.diagonal(0, 0, -1)", f"diagonal({x})"))
        if 0 < array.ndim < 4 and array.shape[-1] > 3:
            window = self.integers((3, self.form.randint(1, 3)))
            forms.append((f"{x}.unfold(-1, *{window})", f"windows({x}, *{window})"))
        return self.alias(x, *self.form.choice(forms))

    def chain(self, x):
        """Take a few views again and again, mostly of a new value with a large prime size."""
        if self.form.random() < 0.7:
            prime = self.sizes[self.form.choices(LARGE_PRIMES, [6, 6, 1])[0]]
            others = self.form.choice([[(5, 7)], [(3,)], [(2,), (3,)]])
            shape = [prime, *(self.sizes[kind] for kind in others)]
            x = self.new(f"{self.input(tuple(self.form.sample(shape, len(shape))))} * 0.5")
        shape, axis = self.array(x).shape, self.axis(x)
        sizes, margins = self.integers(shape), [(0, 0)] * (len(shape) - 1) + [(2, 0)]
        shift = self.detail.randrange(1, max(shape[axis], 2))
        shuffle = (f"{{0}}.swapaxes(0, -1).reshape({sizes})",) * 2
        links = [
            (f"{{0}}.reshape({self.regrouped(shape, 3)}).swapaxes(1, 2).reshape({sizes})",) * 2,
            (f"{{0}}.flip({axis})", f"np.flip({{0}}, {axis})"),
            (f"{{0}}.roll({shift}, {axis})", f"np.roll({{0}}, {shift}, {axis})"),
            ("F.pad({0}, (2, 0))[..., 1:-1]", f"np.pad({{0}}, {margins})[..., 1:-1]"),
            ("(-{0})",) * 2,
        ]
        ours = reference = "link"
        chosen = self.form.sample([shuffle] * 6 + links, self.form.choice([1, 1, 2]))
        for link, reference_link in chosen:
            ours, reference = link.format(ours), reference_link.format(reference)
        start = f"link = {x}\nfor _ in range({self.form.choice([4, 6, 8, 12])}): link = "
        self.both(start + ours, start + reference)
        self._watched.append(self.new("link * 1"))

    def nested_write(self, x):
        """Write through a view of a view of a view, and go on from its base."""
        depth = self.form.choice([2, 3, 5, 20, 500])
        if depth > 5:
            x = self.input((self.sizes[LARGE_PRIMES[0]], *self.form.choice([(), (3,)])))
        base = inner = self.new(f"{x} * 0.5")
        if depth > 5:
            steps = ["[1:]", "[None, 1:].swapaxes(0, 1)[:, 0]", "[1:].reshape(-1)"]
            step = self.form.choice(steps[: 1 if depth > 20 else None])
            self.both(*[f"rest = {base}\nfor _ in range({depth}): rest = rest{step}"] * 2)
            inner = self.define("rest", "rest")
        for _ in range(min(depth, 5)):
            inner = view if self.array(view := self.view(inner)).flags.writeable else inner
        self.write(inner)
        self._watched.append(self.alias(base, base, base))

    def row(self, x):
        """Take an operation from the table. The forms begin with each in turn."""
        names = list(OPERATIONS)
        name, self._next_row = names[self._next_row % len(names)], self.form.randrange(len(names))
        self._watched.append(self.new(f"table[{name!r}]({self._enough_for(name, x)})"))

    def _enough_for(self, name, x):
        least = 0 if OPERATIONS[name].is_elementwise else OPERATIONS[name].least
        return x if self.array(x).size >= least else self.input((least,))

    def sized(self, x):
        """Take an operation whose arguments are sizes."""
        array = self.array(x)
        require(array.ndim > 0 and array.shape[-1] > 3 and array.size < 9000)
        sizes = (self.form.randint(2, 3), 2, array.shape[-1], 2 * array.shape[-1])
        n, two, length, doubled = self.integers(sizes)
        lines = f"{x}.reshape(-1, 1, {length})"
        forms = [
            (
                f"F.one_hot(({x} > 0.1234).long(), {n}).float()",
                f"np.eye({n})[({x}.real > 0.1234) * 1]",
            ),
            (f"F.adaptive_avg_pool1d({lines}, {n})", f"adaptive_mean({lines}, {n})"),
            (f"F.avg_pool1d({lines}, {n}, {two})", f"windows({lines}, {n}, {two}).mean(-1)"),
            (f"F.interpolate({lines}, {doubled})", f"{lines}.repeat(2, -1)"),
            (f"{x}.detach().topk({n}).values", f"-np.sort(-{x}.real)[..., :{n}]"),
            (f"{lines}.repeat(1, {n}, 1)", f"np.tile({lines}, (1, {n}, 1))"),
            (f"{x}.repeat_interleave({n}, -1)", f"{x}.repeat({n}, -1)"),
            (f"{x}.narrow(-1, {self.integer(1)}, {n}) * 1", f"{x}[..., 1 : 1 + {n}]"),
            (f"{x}.split({n}, -1)[0] * 1", f"{x}[..., :{n}]"),
            (f"{x} * cldiff.arange({length}) / {length}", f"{x} * np.arange({length}) / {length}"),
            (f"{lines} * cldiff.eye({n}, {length})", f"{lines} * np.eye({n}, {length})"),
            (f"{lines} + cldiff.ones({n}, {length})", f"{lines} + np.ones(({n}, {length}))"),
        ]
        ours, reference = self.form.choice(forms)
        self._watched.append(self.new(ours, f"({reference}).astype({x}.dtype)"))

    def non_finite(self, x):
        """Put an infinity or a NaN beside padding or a mask. It must reach only what reads it."""
        require(self.array(x).ndim > 0 and self.array(x).shape[-1] > 2)
        length, number = self.array(x).shape[-1], self.detail.choice(["inf", "-inf", "nan"])
        place = self.detail.choice([0, length - 1, self.detail.randrange(length)])
        if self.form.random() < 0.3:
            name = self.form.choice([name for name, row in OPERATIONS.items() if row.only_moves])
            x = self._enough_for(name, x)
            call = f"results.append(table[{name!r}]({{}}, ({place}, {number})))"
            self.both(call.format(f"{x}.detach()"), call.format(f"{x}.real"))
            return
        weight, stride = self.input((1, 1, 3), shared=False), self.form.choice([1, 2, 2, 3])
        self.both(
            f"hit = cldiff.arange({length}) == {place}\n"
            f"bad = {x}.detach().reshape(-1, 1, {length}).masked_fill(hit, {number})",
            f"hit = np.arange({length}) == {place}\n"
            f"bad = np.where(hit, {number}, {x}.real.reshape(-1, 1, {length}))",
        )
        forms = [
            *[
                (
                    f"F.conv_transpose1d(bad, {weight}, None, {stride})",
                    f"spread(bad, {weight}.real, {stride})",
                )
            ]
            * 3,
            (
                f"F.conv1d(bad, {weight}, None, {stride}, 1)",
                f"(windows(bad, 3, {stride}, 1) * {weight}.real).sum(-1)",
            ),
            (f"F.max_pool1d(bad, 3, {stride}, 1)", f"windows(bad, 3, {stride}, 1, -inf).max(-1)"),
            (f"F.avg_pool1d(bad, 3, {stride}, 1)", f"windows(bad, 3, {stride}, 1).mean(-1)"),
            ("F.adaptive_avg_pool1d(bad, 3)", "adaptive_mean(bad, 3)"),
            ("F.pad(bad, (2, -1)).sum(-1)", "bad[..., :-1].sum(-1)"),
            ("cldiff.where(hit, 0.5, bad * 2).mean(-1)", "np.where(hit, 0.5, bad * 2).mean(-1)"),
            (f"bad.cumsum(-1) / {length}", f"bad.cumsum(-1) / {length}"),
        ]
        ours, reference = self.form.choice(forms)
        self.both(f"results.append(({ours}).detach())", f"results.append({reference})")

    def rearrange(self, x):
        shape, axis = self.array(x).shape, self.axis(x)
        require(self.array(x).size * 2 <= MOST_ELEMENTS)
        size, before = shape[axis], ":, " * axis
        count = self.size(2 * size)
        index = [self.detail.randrange(-size, size) for _ in range(min(count, 40))]
        shift = self.integer(self.detail.randint(-size, size))
        margins = self.integers((self.form.randint(0, 3), self.form.randint(0, 3)))
        padding = [(0, 0)] * (len(shape) - 1) + [margins]
        pieces = [x] + [
            f"{x}[{before}{at % max(size - 1, 1)}:][{before}:2] * 0.5" for at in index[:10]
        ]
        pieces = ", ".join(pieces if self.array(x).size < 2000 else pieces[:2])
        forms = [
            (f"{x}.flip({axis})", f"np.flip({x}, {axis})"),
            (f"{x}.roll({shift}, {axis})", f"np.roll({x}, {shift}, {axis})"),
            (f"{x}[{before}{index}]",) * 2,
            (f"cldiff.cat([{pieces}], {axis})", f"np.concatenate([{pieces}], {axis})"),
            (f"F.pad({x}, {margins}, value=0.5)", f"np.pad({x}, {padding}, constant_values=0.5)"),
        ]
        self.new(*self.form.choice(forms))

    def write(self, x):
        require(x not in self.unwritable and self.array(x).flags.writeable)
        place = f"{x}[{self.slices(self.array(x).shape)}]"
        other = self.operand(eval(place, self.scope).shape)
        forms = [
            ("{0} = {1}", "{0} = {1}.copy()"),
            ("{0} += {1}", "{0} += {1}.copy()"),
            ("{0}.mul_({1}.tanh())", "{0} *= np.tanh({1})"),
            ("{0}.fill_(0.25)", "{0} = 0.25"),
            ("{0}.tanh_()", "{0} = np.tanh({0})"),
        ]
        self.both(*(form.format(place, other) for form in self.form.choice(forms)))

    def update(self, x):
        require(self.array(x).flags.writeable)
        place = f"{x}[{self.slices(self.array(x).shape)}]"
        other = self.operand(eval(place, self.scope).shape)
        self.both(
            f"with cldiff.no_grad(): {place}.add_({other} * 0.5)",
            f"add_into({place}, {other} * 0.5)",
        )

    def read(self, x):
        self.both(f"results.append(read({x}))", f"results.append({x}.copy())")

    def backward(self, x):
        weight = self.input(self.array(x).shape, shared=False)
        self.both(
            f"({x} * {weight}).sum().backward(retain_graph=True)",
            f"losses.append(({x} * {weight}).sum())",
        )
