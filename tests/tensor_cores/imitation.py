"""NVIDIA's instructions in plain OpenCL C, as its manual describes them, for any other device.

Shapes, types and turns are read from each instruction's own text. A copy lands only when it is
awaited, and until then its place holds NaN.
"""

import re

from cldiff.builder.ptx import PREFIX

_DEFINITION = re.compile(rf"^static inline .*? ({PREFIX}\w+)\(.*$", re.MULTILINE)
_KINDS = {"bf16": 0, "f16": 1, "tf32": 2}
_STATE = """local uint shown[256 * 8] __attribute__((aligned(32))); int item = get_local_id(0);
Copies copies; copies.made = copies.done = copies.batches = 0;
Boxes boxes; boxes.count = 0;"""

_COMMON = r"""
#define LANE (item % 32)
#define MEET barrier(CLK_LOCAL_MEM_FENCE)
typedef struct {
    int to[128], bytes[128], batch[128], made, done, batches;
    ulong from[128];
} Copies;

typedef struct { ulong first; int length, count, pitch, lines; } Matrix;
typedef struct { int to[64], matrix[64], byte[64], line[64], signal[64], count; } Boxes;

static ulong describe(local uchar *memory, int item, int signals, Matrix matrix) {
    if (item == 0) *(local Matrix *)(memory + signals + 128) = matrix;
    if (item < 32) ((local int *)(memory + signals))[item] = 0;
    return signals + 128;
}
static void start_box(Boxes *b, local uchar *memory, local uchar *place, int matrix, int byte,
                      int line, int signal) {
    int at = b->count++, to = place - memory;
    b->to[at] = to, b->matrix[at] = matrix, b->byte[at] = byte, b->line[at] = line;
    b->signal[at] = signal;
    int words = ((local Matrix *)(memory + matrix))->lines * 32;
    for (int word = 0; word < words; word++) ((local uint *)(memory + to))[word] = ~0;
}
// A signal's two words are the bytes that it expects, and how often it has been given.
static void land_boxes(Boxes *b, local uchar *memory, int signal, int parity) {
    local int *state = (local int *)(memory + signal);
    for (int at = b->count - 1; at >= 0 && state[1] % 2 == parity; at--) {
        if (b->signal[at] != signal) continue;
        Matrix m = *(local Matrix *)(memory + b->matrix[at]);
        for (int place = 0; place < m.lines * 128; place++) {
            int line = b->line[at] + place / 128, byte = b->byte[at] + place % 128;
            int to = b->to[at] + place, inside = line < m.count && byte < m.length;
            global const uchar *from = (global const uchar *)m.first + line * m.pitch + byte;
            memory[to ^ (to >> 7 & 7) << 4] = inside && m.pitch % 16 == 0 ? *from : 0;
        }
        state[1] += (state[0] -= m.lines * 128) == 0;
        int last = --b->count;
        b->to[at] = b->to[last], b->matrix[at] = b->matrix[last], b->byte[at] = b->byte[last];
        b->line[at] = b->line[last], b->signal[at] = b->signal[last];
    }
}
static float element(uint word, int kind, int at) {
    if (kind == 2) return as_float(word & 0xFFFFE000);
    ushort bits = word >> 16 * at;
    return kind == 0 ? as_float((uint)bits << 16) : vload_half(0, (const half *)&bits);
}
static uint rounded(float x, int kind) {
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    uint wide = as_uint(x);
    return kind ? bits : x != x ? 0x7FFF : (wide + 0x7FFF + (wide >> 16 & 1)) >> 16;
}
static void start_copy(Copies *c, local uchar *memory, int to, ulong from, int bytes) {
    int at = c->made++ % 128;
    c->to[at] = to, c->from[at] = from, c->bytes[at] = bytes, c->batch[at] = c->batches;
    *(local uint4 *)(memory + to) = (uint4)(to % 16 || from % 16 ? 0 : ~0);
}
static void land(Copies *c, local uchar *memory, int pending) {
    for (; c->done < c->made && c->batch[c->done % 128] < c->batches - pending; c->done++) {
        int at = c->done % 128;
        local uint4 *to = (local uint4 *)(memory + c->to[at]);
        if (to->x == ~0U) *to = c->bytes[at] ? *(global const uint4 *)c->from[at] : (uint4)(0);
    }
}
static uint4 matrices(local uchar *memory, int item, local uint *shown, int turned) {
    uint r[4];
    for (int m = 0; m < 4; m++) {
        local uint *lines = shown + (item - LANE + 8 * m) * 8;
        r[m] = 0;
        for (int k = 0; k < 2; k++) {
            int line = LANE / 4, place = LANE % 4 * 2 + k;
            int at = turned ? lines[place * 8] + 2 * line : lines[line * 8] + 2 * place;
            r[m] |= (uint)*(local ushort *)(memory + at) << 16 * k;
        }
    }
    return vload4(0, r);
}
static float from_fragments(int item, local uint *shown, int kind,
                            int line, int k, int first, int high) {
    int each = kind == 2 ? 1 : 2, word = k / each;
    int lane = line % 8 * 4 + word % 4, held = first + line / 8 + word / 4 * high;
    return element(shown[(item - LANE + lane) * 8 + held], kind, k % each);
}
static float from_tile(local uchar *memory, ulong descriptor, int kind, int turned,
                       int line, int k) {
    int size = kind == 2 ? 4 : 2, at = (descriptor & 0x3FFF) * 16;
    int leading = (descriptor >> 16 & 0x3FFF) * 16, stride = (descriptor >> 32 & 0x3FFF) * 16;
    if (descriptor >> 62 != 1) return NAN;
    at += turned ? line / 64 * leading + line % 64 * 2 + k / 8 * stride + k % 8 * 128
                 : line / 8 * stride + line % 8 * 128 + k * size;
    at ^= (at >> 7 & 7) << 4;
    return element(*(local uint *)(memory + at / 4 * 4), kind, at / 2 % 2);
}
static void multiply(float *d, int count, int depth, int kind, local uchar *memory, int item,
                     local uint *shown, ulong a, int left, ulong b, int right) {
    for (int at = 0; at < count; at++) {
        int row = LANE / 4 + at / 2 % 2 * 8, column = at / 4 * 8 + LANE % 4 * 2 + at % 2;
        for (int k = 0; k < depth; k++) {
            float x = left < 0 ? from_fragments(item, shown, kind, row, k, 0, 2)
                               : from_tile(memory, a, kind, left, item / 32 % 4 * 16 + row, k);
            float y = right < 0 ? from_fragments(item, shown, kind, column, k, 4, 1)
                                : from_tile(memory, b, kind, right, column, k);
            d[at] += x * y;
        }
    }
}
#define SHOW(words) (MEET, *(local uint8 *)(shown + item * 8) = (words), MEET)
"""


def imitated(program: str) -> str:
    """Return a program that needs no NVIDIA card."""
    if PREFIX not in program:
        return program
    program = re.sub(r"(kernel void [^{]*\{)", rf"\1 {_STATE}", program)
    return _COMMON + _DEFINITION.sub(lambda x: f"#define {x[1]}{_macro(x[1], x[0])}", program)


def _macro(name: str, text: str) -> str:
    if found := re.search(r"mma\S*\.m\d+n(\d+)k(\d+)\S*?\.f32\.(\w+)\S* (.*?);", text):
        columns, depth, kind, operands = found.groups()
        call = f"multiply(d, {int(columns) // 2}, {depth}, {_KINDS[kind]}, scratch, item, shown"
        if "wgmma" not in name:
            return f"(d, a, b) (SHOW((uint8)(a, b, 0, 0)), {call}, 0, -1, 0, -1))"
        turns = [*operands.split("1, 1, 1", 1)[1].replace(",", " ").split()] or ["0", "0"]
        if operands.count("{") == 2:
            return f"(d, a, b) (SHOW((uint8)(a, a)), {call}, 0, -1, b, {turns[-1]}))"
        return f"(d, a, b) {call}, a, {turns[0]}, b, {turns[1]})"
    if found := re.search(r"cp\.async\.wait_group (\d+)", text):
        return f"() land(&copies, scratch, {found[1]})"
    if found := re.search(r"cvt\.rn\.(\w+)x2", text):
        return f"(x, y) (rounded(x, {_KINDS[found[1]]}) | rounded(y, {_KINDS[found[1]]}) << 16)"
    if "ldmatrix" in text:
        shown = "SHOW((uint8)((uint)((at) - scratch)))"
        return f"(at) ({shown}, matrices(scratch, item, shown, {int('.trans' in text)}))"
    if found := re.search(r"box_dim\S+ \[%0\], 1, (\d+)", text):
        matrix = f"(Matrix){{(ulong)first, length, count, pitch, {found[1]}}}"
        return f"(at, first, length, count, pitch) describe(scratch, item, at - scratch, {matrix})"
    forms = {
        "expect_bytes": "(signal, bytes) *(local int *)signal += bytes",
        "fetch_box": "(to, m, x, y, at) start_box(&boxes, scratch, to, m, x, y, at - scratch)",
        "await_signal": "(at, parity) (land_boxes(&boxes, scratch, at - scratch, parity), MEET)",
        "copy": "(to, from, bytes) start_copy(&copies, scratch, to - scratch, (ulong)from, bytes)",
        "commit_copies": "() copies.batches++",
        "meet_warp": "() MEET",
        "overtake": "(number) MEET",
        "address": "(at) ((at) - scratch)",
        "swap": "(x, mask) (SHOW((uint8)(as_uint(x))), as_float(shown[(item ^ mask) * 8]))",
        # Skipping is for speed alone, and here all the items must meet.
        "any": "(x) 1",
        "ex2": "(x) exp2(x)",
        "rcp": "(x) (1 / (x))",
        "rsqrt": "(x) (float)(1 / sqrt((double)(x)))",
        "widen": "(x) element(x, 1, 0)",
    }
    return next((x for key, x in forms.items() if name.startswith(PREFIX + key)), "(...)")
