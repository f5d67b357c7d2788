"""The contraction on a processor: blocks in cache, and a tile of sums in registers."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder import tiles
from cldiff.builder.terms import Term, fma
from cldiff.builder.tiles import Lines
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.templates.contraction import Product
from cldiff.compiler.templates.cpu import left as cpu_left
from cldiff.compiler.templates.cpu import packing as cpu_packing
from cldiff.compiler.templates.cpu.blocking import LANES, Reach, cpu_blocking, is_ragged
from cldiff.compiler.templates.cpu.few_rows import contract_few_rows, has_few_rows
from cldiff.compiler.templates.cpu.packing import Block, Range
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.compiler.turning import keep_patches
from cldiff.dtypes import float32, int64
from cldiff.graph.index import Variable

_UNROLLING = 4
_X86_FEATURES = {32: "__AVX__", 64: "__AVX512F__"}
_PIN = """#ifdef {feature}
#define PIN(...) __asm__ volatile("" : __VA_ARGS__ :: "memory")
#else
#define PIN(...)
#endif"""


def contract_on_cpu(draft: Draft) -> int:
    """Write a contraction in which each work item computes its own part of the result."""
    product = Product(draft)
    if has_few_rows(draft.target, product):
        return contract_few_rows(draft, product)
    return _Contraction(draft, product).write()


def multiply_step(
    draft: Draft, totals: Sequence[Sequence[Term]], rows: Lines, columns: Lines, step: Term
) -> None:
    """Add one step's products to a tile's totals."""
    factors = [*map(draft.routine.let, columns.load(step, totals[0][0].lanes))]
    for line, element in zip(totals, rows.load(step), strict=True):
        for total, factor in zip(line, factors, strict=True):
            draft.routine.assign(total, fma(element, factor, total))
        _pin(draft, line)


def _pin(draft: Draft, totals: Sequence[Term]) -> None:
    """Keep clang from moving later loads before these sums, which would spill them."""
    routine, (dtype, lanes) = draft.routine, totals[0].type
    feature = _X86_FEATURES.get(lanes * dtype.itemsize)
    if feature and draft.target.inline_assembly and dtype is float32:
        routine.preamble[_PIN.format(feature=feature)] = None
        registers = ", ".join(f'"+v"({routine.text(total)})' for total in totals)
        routine.hint(f"PIN({registers});")


class _Contraction:
    def __init__(self, draft: Draft, product: Product) -> None:
        self.draft = draft
        self.routine = routine = draft.routine
        self.product = product
        reach = cpu_left.reach_of(product.left)
        scatters = product.result.scatters
        self.blocking = cpu_blocking(
            draft.target, product.extents, product.dtype, product.parts, reach, scatters
        )
        memory = routine.local(product.dtype, draft.target.local_bytes // product.dtype.itemsize)
        self.blocks, start = [], 0
        for lines, pitch in self.blocking.shapes():
            array = routine.offset(memory, routine.size(start))
            self.blocks.append(Block(array, routine.size(pitch)))
            start += lines * pitch

    def write(self) -> int:
        routine, product, blocking = self.routine, self.product, self.blocking
        extents = product.extents
        counts = [product.parts, extents.batch]
        counts += [-(-extents.columns // blocking.columns), -(-extents.rows // blocking.rows)]
        grid = Space(routine, [Variable(count) for count in counts])
        bound = grid.coordinates(routine.group)
        part, batch, column_block, row_block = (bound[variable] for variable in grid.loops)
        rows = self._range(row_block, blocking.rows, extents.rows)
        columns = self._range(column_block, blocking.columns, extents.columns)
        depth = self._range(part, blocking.depth_per_part, extents.depth)
        left_block, right_block, all_sums, staging = self.blocks
        kind = cpu_left.LeftInPlace if blocking.reach is Reach.IN_PLACE else cpu_left.Left
        left = kind(self.draft, product.left, batch, blocking, left_block)
        right = cpu_packing.Right(self.draft, product.right, batch, blocking, right_block)
        result = Space(routine, product.result.batch).coordinates(batch) | {product.part: part}
        right.clear_past(columns)
        with depth.pieces(routine, routine.size(blocking.depth)) as slab:
            right.pack(columns, slab, staging)
            left.start_slab(slab)
            with rows.pieces(routine, routine.size(blocking.strip())) as strip:
                left.start_strip(strip, slab)
                # A depth of one slab needs only one strip of sums, which then stays in cache.
                first_line = (strip.start - rows.start) * routine.size(blocking.keeps_sums())
                array = routine.offset(all_sums.array, first_line * all_sums.pitch)
                sums, continues = all_sums._replace(array=array), slab.start > depth.start
                with routine.loop(0, strip.length, blocking.tile_rows, unroll=1) as top:
                    tile, row = left.tile(top), strip.start + top
                    with routine.loop(0, columns.length, blocking.tile_columns, unroll=1) as edge:
                        left.fetch_early(rows, slab, row, edge)
                        right.fetch_early(slab, row - rows.start, columns.start + edge)
                        totals = self._multiply(tile, right.block, edge, slab.length)
                        self._keep(totals, sums, sums.place(top, edge), continues)
                with routine.when(slab.stop.equals(depth.stop)):
                    self._finish(sums, result, strip, columns)
        return grid.size

    def _range(self, number: Term, length: int, total: int) -> Range:
        routine = self.routine
        size = routine.size(length)
        return Range.up_to(routine, routine.let(number * size), size, routine.size(total))

    def _multiply(
        self, tile: Lines, right: Block, edge: Term, depth: Term
    ) -> dict[tuple[int, int], Term]:
        """Return one tile of the operands' product, as a vector for each row and column."""
        routine, dtype = self.routine, self.product.dtype
        register_bytes = 4 * min(max(self.draft.target.native_lanes, 4), LANES)
        lanes = register_bytes // max(dtype.itemsize, 4)
        vectors = range(0, self.blocking.tile_columns, lanes)
        starts = {x: right.place(0, edge + x) for x in vectors[:: LANES // lanes]}
        panels = [routine.offset(right.array, starts[x & -LANES] + x % LANES) for x in vectors]
        columns = Lines(panels, right.pitch.cast(int64))
        # Unrolled by hand and with no loop for a remainder, or clang copies the sums about.
        batch, _, _, whole = self.product.extents
        unrolling = 1 if is_ragged(batch, whole) or whole % _UNROLLING else _UNROLLING
        with tiles.product(routine, tile, columns, depth, lanes) as totals:
            with routine.loop(0, depth, unrolling, unroll=1) as first:
                # In 64 bits, addresses are plain increments.
                for step in (first.cast(int64) + offset for offset in range(unrolling)):
                    multiply_step(self.draft, totals, tile, columns, step)
        return {(y, x * lanes): each for y, row in enumerate(totals) for x, each in enumerate(row)}

    def _keep(
        self, totals: dict[tuple[int, int], Term], sums: Block, first: Term, continues: Term
    ) -> None:
        """Put a tile among the block's sums, added to those of the slabs before it."""
        routine = self.routine
        corner = routine.offset(sums.array, first)
        with routine.when(continues):
            for (row, column), total in totals.items():
                at = sums.pitch * row + column
                routine.store(corner, at, total + corner.load(at, total.lanes))
        with routine.otherwise():
            for (row, column), total in totals.items():
                routine.store(corner, sums.pitch * row + column, total)

    def _finish(self, sums: Block, batch: Bound, rows: Range, columns: Range) -> None:
        """Compute the group's members from the sums, and store them."""
        routine, result = self.routine, self.product.result
        row_space, column_space = Space(routine, result.across), Space(routine, result.along)
        aligned = cpu_packing.has_aligned_vectors(result.along)
        walks = [(row_space, rows, 1), (column_space, columns, LANES)]
        # Lanes that lie apart in memory are written for all the rows, while their lines are near.
        order = -1 if self.blocking.scatters else 1
        (outer, outer_range, outer_step), (inner, inner_range, inner_step) = walks[::order]
        origin = inner.coordinates(inner_range.start)
        if not self.blocking.scatters:
            keep_patches(result.formula, [*result.across, *result.along])
        with outer.walk(*outer_range, outer_step) as (outer_bound, first):
            with inner.walk(*inner_range, inner_step, origin) as (inner_bound, second):
                row, column = (first, second)[::order]
                place = sums.place(row - rows.start, column - columns.start)
                known = {result.term: sums.array.load(place, LANES)}
                owned = None if aligned else columns.stop - column
                lanes = Lanes(result.along[-1], LANES, aligned, owned)
                point = Point(self.draft, batch | outer_bound | inner_bound, lanes, known)
                for output in result.formula.outputs:
                    point.write(output)
