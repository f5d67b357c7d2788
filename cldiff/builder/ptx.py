"""NVIDIA's instructions that OpenCL C has no words for, each wrapped in a C function."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from cldiff.builder.routine import Array, Function, Routine
from cldiff.builder.statements import Action
from cldiff.builder.terms import Term, Type, raw, vector
from cldiff.dtypes import DType, bfloat16, float16, float32, int32, uint16, uint32, uint64
from cldiff.runtime.ptx import HOPPER_ONLY, RESIDENT

PREFIX = "ptx_"
WARP = 32
# The bytes that one copy moves, and that a line of a matrix in `load_matrices` has.
CHUNK = 16

_ELEMENTS = {bfloat16: "bf16", float16: "f16", float32: "tf32"}
_SHARED = '"r"((uint)(size_t){})'
_FRAGMENT = '"r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w)'


class Instruction(NamedTuple):
    """A C function that must run where it is called, since it waits or touches memory."""

    name: str
    definition: str
    result: Type | None = None

    def __call__(self, routine: Routine, *arguments: Term | Array) -> None:
        """Issue the instruction."""
        routine.emit(f"{self._text(routine, arguments)};")

    def hint(self, routine: Routine, *arguments: Term | Array) -> None:
        """Issue an instruction that changes only the speed."""
        routine.hint(f"{self._text(routine, arguments)};")

    def value(self, routine: Routine, *arguments: Term | Array) -> Term:
        """Issue the instruction, and return its result."""
        assert self.result is not None
        call, variable = self._text(routine, arguments), routine.unset(self.result)
        routine.emit(f"{variable.detail} = {call};")
        return variable

    def _text(self, routine: Routine, arguments: Sequence[Term | Array]) -> str:
        routine.preamble[self.definition] = None
        texts = [x.name if isinstance(x, Array) else routine.text(x) for x in arguments]
        return f"{self.name}({', '.join(texts)})"


def _define(name: str, parameters: str, body: str, result: Type | None = None) -> Instruction:
    """The body leaves its result, if it has one, in `r`."""
    body = f"{result.symbol} r; {body} return r;" if result else body
    head = f"{result.symbol if result else 'void'} {PREFIX}{name}({parameters or 'void'})"
    definition = f"static inline __attribute__((always_inline)) {head} {{ {body} }}"
    return Instruction(PREFIX + name, definition, result)


def _ordered(text: str, outputs: str = "", inputs: str = "") -> str:
    return f'asm volatile("{text}" : {outputs} : {inputs} : "memory");'


def _pure(name: str, parameters: str, body: str, result: Type) -> Function:
    instruction = _define(name, parameters, body, result)
    return Function(instruction.name, result, (instruction.definition,), b"", name)


def _registers(first: int, count: int) -> str:
    return f"{{{', '.join(f'%{first + number}' for number in range(count))}}}"


def _sums(count: int) -> str:
    return ", ".join(f'"+f"(d[{number}])' for number in range(count))


def begin(resident: int) -> Instruction:
    """Start a kernel, of which this many groups should fit in a compute unit's registers."""
    return _define(f"begin_{resident}", "", _ordered(f"{RESIDENT}{resident}"))


# Starts copying a chunk to local memory. With 0 for `bytes`, it writes zeros and reads nothing.
COPY = _define(
    "copy",
    "local uchar *to, global const void *from, int bytes",
    _ordered(
        f"cp.async.cg.shared.global [%0], [%1], {CHUNK}, %2;",
        inputs=f'{_SHARED.format("to")}, "l"(from), "r"(bytes)',
    ),
)
PREFETCH = _define(
    "prefetch", "global const void *at", 'asm volatile("prefetch.global.L1 [%0];" :: "l"(at));'
)
MEET_WARP = _define("meet_warp", "", _ordered("bar.warp.sync -1;"))


def await_copies(pending: int) -> Instruction:
    """Wait until at most this many of the work item's batches of copies are under way."""
    return _define(f"await_copies_{pending}", "", _ordered(f"cp.async.wait_group {pending};"))


COMMIT_COPIES = _define("commit_copies", "", _ordered("cp.async.commit_group;"))


# Local memory for 16 signals, and for a matrix's description while it is being made.
SIGNAL_BYTES = 256
# More groups than any Hopper has compute units.
_MOST_DESCRIBERS = 256


@functools.cache
def describe_matrix(lines: int, width: int) -> Instruction:
    """Describe a matrix of bytes for `COPY_BOX`, and reset the signals. A barrier must follow.

    A box is swizzled, and has zeros past the matrix's ends. OpenCL's host knows no addresses, so
    each group makes the description itself. Hopper only.
    """
    fields = {
        "global_address": ["%1"],
        "global_dim": ["0, %2", "1, %3"],
        "global_stride": ["0, %4"],
        "box_dim": [f"0, {width}", f"1, {lines}"],
        "element_stride": ["0, 1", "1, 1"],
        "rank": ["1"],
        "swizzle_mode": ["3"],
    } | {name: ["0"] for name in ("elemtype", "interleave_layout", "fill_mode")}
    edits = " ".join(
        f"tensormap.replace.tile.{name}.shared::cta.b1024"
        f".b{64 if name in ('global_address', 'global_stride') else 32} [%0], {value};"
        for name, values in fields.items()
        for value in values
    )
    draft = _SHARED.format("(signals + 128)")
    given = f'{draft}, "l"(first), "r"(length), "r"(count), "l"((ulong)pitch)'
    homes = f".global .align 128 .b8 homes[{128 * _MOST_DESCRIBERS}]; cvta.global.u64 %0, homes;"
    publish = (
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned"
        " [%0], [%1], 128; fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
    )
    reset = "mbarrier.init.shared::cta.b64 [%0], 1; fence.proxy.async.shared::cta;"
    meet = _ordered("bar.warp.sync -1;")
    body = (
        f"""int item = get_local_id(0); {_ordered(f"{{ {homes} }}", '"=l"(r)')} """
        "r += get_group_id(0) * 128; if (item < 32) { ((local uint *)signals)[32 + item] = 0; "
        f"{meet} if (item == 0) {_ordered(HOPPER_ONLY + edits, inputs=given)} "
        f"if (item < 16) {_ordered(reset, inputs=_SHARED.format('(signals + item * 8)'))} {meet} "
        f"""{_ordered(HOPPER_ONLY + publish, inputs=f'"l"(r), {draft}')} }}"""
    )
    parameters = "local uchar *signals, global const void *first, int length, int count, int pitch"
    return _define(f"describe_matrix_{lines}", parameters, body, Type(uint64))


# One of 15 barriers, at which only the first half of the group waits for the other.
OVERTAKE = _define(
    "overtake",
    "int number",
    "if (get_local_id(0) < 128) "
    + _ordered("bar.sync %0, 256;", inputs='"r"(number + 1)')
    + " else "
    + _ordered("bar.arrive %0, 256;", inputs='"r"(number + 1)'),
)
# A signal is given once as many bytes have arrived as it expects.
EXPECT_BYTES = _define(
    "expect_bytes",
    "local uchar *signal, int bytes",
    _ordered(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;",
        inputs=f'{_SHARED.format("signal")}, "r"(bytes)',
    ),
)
COPY_BOX = _define(
    "fetch_box",
    "local uchar *to, ulong matrix, int byte, int line, local uchar *signal",
    _ordered(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];",
        inputs=f'{_SHARED.format("to")}, "l"(matrix), "r"(byte), "r"(line), '
        + _SHARED.format("signal"),
    ),
)
# `parity` is that of the number of times that it was given before.
AWAIT_SIGNAL = _define(
    "await_signal",
    "local uchar *signal, int parity",
    _ordered(
        "{ .reg .pred given; again: mbarrier.try_wait.parity.shared::cta.b64 given, [%0], %1;"
        " @!given bra again; }",
        inputs=f'{_SHARED.format("signal")}, "r"(parity)',
    ),
)


def load_matrices(*, turned: bool) -> Instruction:
    """Read four matrices of eight chunks, to one of which each item of the warp points."""
    text = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * turned}.shared.b16 {_registers(0, 4)}, [%4];"
    outputs = ", ".join(f'"=r"({lane})' for lane in "xyzw")
    load = _ordered(text, outputs, _SHARED.format("at"))
    body = f"uint x, y, z, w; {load} r = (uint4)(x, y, z, w);"
    return _define(f"load_matrices{'_turned' * turned}", "local uchar *at", body, Type(uint32, 4))


@functools.cache
def warp_product(dtype: DType) -> Instruction:
    """Add to 16 by 8 sums the product of two fragments that are two chunks deep."""
    kind, depth = _ELEMENTS[dtype], 2 * CHUNK // dtype.itemsize
    operands = ", ".join([_registers(0, 4), _registers(4, 4), _registers(8, 2), _registers(0, 4)])
    text = f"mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32 {operands};"
    body = f'asm("{text}" : {_sums(4)} : {_FRAGMENT}, "r"(b.x), "r"(b.y));'
    return _define(f"mma_{kind}", "float *d, uint4 a, uint2 b", body)


@functools.cache
def group_product(dtype: DType, columns: int, left: bool | None, right: bool) -> Instruction:
    """Start adding a product to 64 rows of sums, which four warps hold. Hopper only.

    `left` and `right` say whether the tile of that descriptor is turned; None means a fragment.
    """
    kind, depth, count = _ELEMENTS[dtype], 2 * CHUNK // dtype.itemsize, columns // 2
    first = _registers(count + 1, 4) if left is None else f"%{count + 1}"
    turns = [str(int(x)) for x in (left, right) if x is not None]
    operands = [_registers(0, count), first, f"%{count}", "1, 1, 1", *turns * dtype.is_half]
    shape = f"m64n{columns}k{depth}.f32.{kind}.{kind}"
    text = f"{HOPPER_ONLY}wgmma.mma_async.sync.aligned.{shape} {', '.join(operands)};"
    inputs = '"l"(b), ' + (_FRAGMENT if left is None else '"l"(a)')
    parameters = f"float *d, {'uint4' if left is None else 'ulong'} a, ulong b"
    name = f"wgmma_{kind}_{columns}_{''.join(turns)}"
    return _define(name, parameters, _ordered(text, _sums(count), inputs))


def await_products(pending: int) -> Instruction:
    """Wait until at most this many batches of group products are under way."""
    text = f"{HOPPER_ONLY}wgmma.wait_group.sync.aligned {pending};"
    return _define(f"await_products_{pending}", "", _ordered(text))


def pin(count: int) -> Instruction:
    """Keep the compiler from moving uses of some sums across this point."""
    return _define(f"pin_{count}", "float *d", _ordered("", _sums(count)))


OPEN_PRODUCTS = _define("open_products", "", _ordered(f"{HOPPER_ONLY}wgmma.fence.sync.aligned;"))
COMMIT_PRODUCTS = _define(
    "commit_products", "", _ordered(f"{HOPPER_ONLY}wgmma.commit_group.sync.aligned;")
)
# Group products read local memory by another way, which a barrier alone does not order.
PUBLISH = _define("publish", "", _ordered("fence.proxy.async.shared::cta;"))
ADDRESS = _define("address", "local uchar *at", "r = (uint)(size_t)at;", Type(uint32))
# The value of the item whose number differs in the bits of `mask`.
SWAP = _define(
    "swap",
    "float x, int mask",
    'asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(r) : "f"(x), "r"(mask));',
    Type(float32),
)


def swapped(routine: Routine, value: Term, mask: Term) -> Term:
    """Like `SWAP`, where the whole group takes part, so that the interpreter can do it too."""
    other = routine.unset(value.type)
    with routine.idiom(Action.SWAP, value.type, (other, value, mask)):
        routine.assign(other, SWAP.value(routine, value, mask))
    return other


# Not zero if any item's number is. The compiler then knows that the whole warp agrees.
ANY = _define(
    "any",
    "int x",
    'asm volatile("redux.sync.or.b32 %0, %1, -1;" : "=r"(r) : "r"(x));',
    Type(int32),
)


def _approximate(name: str) -> Function:
    body = f'asm("{name}.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x));'
    return _pure(name, "float x", body, Type(float32))


EXP2, RECIPROCAL, RECIPROCAL_ROOT = map(_approximate, ("ex2", "rcp", "rsqrt"))


@functools.cache
def pack(dtype: DType) -> Function:
    """Round two numbers to a half type, and put the first in the low bits."""
    kind = _ELEMENTS[dtype]
    body = f'asm("cvt.rn.{kind}x2.f32 %0, %1, %2;" : "=r"(r) : "f"(y), "f"(x));'
    return _pure(f"pack_{kind}", "float x, float y", body, Type(uint32))


WIDEN = _pure("widen", "ushort x", 'asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x));', Type(float32))


def cast(value: Term, dtype: DType) -> Term:
    """Like `Term.cast`, but in one instruction for two numbers where they become halves."""
    if value.dtype is float16:
        return vector([WIDEN(x) for x in value.each_lane()]).cast(dtype)
    if not dtype.is_half:
        return value.cast(dtype)
    lanes = value.cast(float32).each_lane()
    if len(lanes) == 1:
        return pack(dtype)(*lanes, *lanes).cast(uint16).bitcast(dtype)
    pairs = [pack(dtype)(*lanes[at : at + 2]) for at in range(0, len(lanes), 2)]
    return vector([raw("as_ushort2({0})", Type(dtype, 2), pair) for pair in pairs])
