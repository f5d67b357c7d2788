"""Evaluating a pending graph with NumPy, so that thousands of graphs cost no builds."""

import numpy as np
from scipy import special

from cldiff.builder.ops import TRANSCENDENTAL, Op
from cldiff.execution import submission
from cldiff.graph.equivalents import ARITHMETIC, EQUIVALENTS
from cldiff.graph.node import Node
from cldiff.graph.structure import Subgraph, walk
from cldiff.tensors.core import unwrap

COMBINERS = {Op.ADD: np.add, Op.MUL: np.multiply, Op.MAX: np.maximum, Op.MIN: np.minimum}
FUNCTIONS = ARITHMETIC | {Op.POW: np.power, Op.LGAMMA: special.gammaln}
for op in TRANSCENDENTAL - FUNCTIONS.keys():
    name = op.name.lower()
    FUNCTIONS[op] = getattr(
        special if "erf" in name else np, name.replace("a", "arc", name[0] == "a")
    )

# The primitives that have been evaluated.
met = set()


def value_of(tensor):
    root = unwrap(tensor)
    leaves = [x for x in walk([root])[0] if x.op in (Op.HOST, Op.BUFFER)]
    stored = [submission.read(x) for x in leaves]
    graph = Subgraph(leaves, [root])
    with np.errstate(all="ignore"):
        return np.array(run(graph, stored)[0])


def run(graph, arguments, *, on_scalars=False):
    values, links = dict(zip(graph.arguments, arguments, strict=True)), [*graph.structure.inputs()]
    nodes = [Node(op, (), *rest, None, None) for op, *rest in graph.structure.entries]
    for at in graph.order:
        if at not in values:
            node = nodes[at]
            node.data = graph.numbers.get(at)
            value = apply(node, *(values[x] for x in links[at]))
            if not isinstance(value, list) and not on_scalars:
                assert node.op in FUNCTIONS or node.op is Op.SELECT or value.shape == node.shape
                value = np.broadcast_to(value, node.shape)
            values[at] = value
    return [values[at] for at in graph.results]


def apply(node, *inputs):
    op, arg = node.op, node.arg
    met.add(op)
    match op:
        case Op.SUBGRAPH | Op.ATTEND:
            results = run(arg if op is Op.SUBGRAPH else arg.spelled_out, inputs)
            return results if len(results) > 1 else results[0]
        case Op.RESULT:
            return inputs[0][arg]
        case Op.BARRIER | Op.REQUIRE:
            return np.broadcast_to(inputs[0], node.shape)
        case Op.CONTRACT:
            return (inputs[0] * inputs[1]).sum(arg.axes, keepdims=True)
        case Op.REDUCE:
            return COMBINERS[arg.op].reduce(inputs[0], arg.axes, node.dtype.numpy, keepdims=True)
        case Op.SCAN:
            return COMBINERS[arg.op].accumulate(inputs[0], *arg.axes, node.dtype.numpy)
        case Op.SCATTER if arg.add:
            base, index, source = inputs
            total, places = base.copy(), list(np.nonzero(index >= 0))
            places[arg.axis] = index[index >= 0]
            np.add.at(total, tuple(places), source[index >= 0])
            return total
        case Op.LOOP:
            return history(node, *inputs)
    return np.asarray(FUNCTIONS[op](*inputs) if op in FUNCTIONS else EQUIVALENTS[op](node, *inputs))


def history(node, weight, *rest):
    loop, (slots, rows, _, _) = node.arg, node.shape
    sequences, states = rest[: len(loop.sequences)], np.concatenate(rest[len(loop.sequences) :], 1)
    found = [states]
    for step in range(slots - 1)[:: -1 if loop.reverse else 1]:
        product = states[:, : weight.shape[1]] @ weight.T
        given = np.concatenate([product, *(x[step] for x in sequences), states], 1)
        after = run(loop.body, np.split(given, given.shape[1] // loop.width, 1), on_scalars=True)
        states = np.concatenate([np.broadcast_to(x, (rows, loop.width)) for x in after], 1)
        found.append(states)
    whole = np.zeros(node.shape, node.dtype.numpy)
    whole[..., : loop.width] = np.reshape(found, (slots, rows, -1, loop.width))
    return whole[::-1] if loop.reverse else whole
