"""The kernels for batches of small matrices. `lapack` has a twin of each for the host."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from cldiff.builder.ops import Op
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, apply, select
from cldiff.linalg.bundles import Bundle


def cholesky(bundle: Bundle, matrices: Array, factors: Array, info: Array) -> None:
    """Factor by columns, reading only the lower triangles."""
    matrix, order = bundle.matrix, bundle.order
    bundle.fetch(matrices)
    with bundle.alone():
        bundle.info[0] = bundle.number(0)
    with _each(bundle, 0, order) as column:
        with bundle.shared(column, order) as row:
            total = bundle.routine.variable(matrix[row, column])
            with bundle.inner(0, column) as earlier:
                bundle.routine.assign(total, total - matrix[row, earlier] * matrix[column, earlier])
            matrix[row, column] = bundle.routine.read(total)
        bundle.meet()
        square = matrix[column, column]
        _note_failure(bundle, ~(square > 0), column)
        root = bundle.routine.let(apply(Op.SQRT, square))
        with bundle.shared(column + 1, order) as row:
            matrix[row, column] /= root
            matrix[column, row] = bundle.number(0)
        bundle.meet()
        with bundle.alone():
            matrix[column, column] = root
    bundle.deliver(matrix, factors, order * order)
    bundle.deliver(bundle.info, info, 1)


def lu(bundle: Bundle, matrices: Array, factors: Array, pivots: Array, info: Array) -> None:
    """Factor with partial pivoting."""
    _eliminate(bundle, matrices)
    bundle.deliver(bundle.matrix, factors, bundle.order * bundle.order)
    bundle.deliver(bundle.pivots, pivots, bundle.order)
    bundle.deliver(bundle.info, info, 1)


def solve(bundle: Bundle, matrices: Array, right: Array, solutions: Array, info: Array) -> None:
    """Factor and substitute, so that the factors never leave the scratch memory."""
    _eliminate(bundle, matrices)
    with _each_column(bundle, right, solutions, permuted=True):
        _substitute(bundle, upper=False, unit=True)
        _substitute(bundle, upper=True)
    bundle.deliver(bundle.info, info, 1)


def solve_triangular(
    bundle: Bundle, matrices: Array, right: Array, solutions: Array, upper: bool, unit: bool
) -> None:
    """Substitute in one triangle."""
    bundle.fetch(matrices)
    with _each_column(bundle, right, solutions):
        _substitute(bundle, upper=upper, unit=unit)


def cholesky_solve(bundle: Bundle, factors: Array, right: Array, solutions: Array) -> None:
    """Substitute in the lower triangle, and then in its transpose."""
    bundle.fetch(factors)
    with _each_column(bundle, right, solutions):
        _substitute(bundle, upper=False)
        _substitute(bundle, upper=True, transposed=True)


def _each(bundle: Bundle, start: Term | int, stop: Term) -> AbstractContextManager[Term]:
    # These loops are short, so unrolling them would only lengthen the build.
    return bundle.routine.loop(start, stop, unroll=1)


def _note_failure(bundle: Bundle, failed: Term, step: Term) -> None:
    with bundle.alone():
        earlier = bundle.info[0]
        bundle.info[0] = select(failed & earlier.equals(0), bundle.number(step + 1), earlier)


def _eliminate(bundle: Bundle, matrices: Array) -> None:
    """Leave both factors in the matrix, and in `rows` the row that each one's came from."""
    matrix, order = bundle.matrix, bundle.order
    bundle.fetch(matrices)
    with bundle.alone():
        bundle.info[0] = bundle.number(0)
    with bundle.shared(0, order) as row:
        bundle.rows[row] = bundle.number(row)
    with _each(bundle, 0, order) as step:
        _choose_pivots(bundle, step)
        bundle.meet()
        _exchange_rows(bundle, step)
        bundle.meet()
        pivot = matrix[step, step]
        _note_failure(bundle, pivot.equals(0), step)
        # Below a zero pivot all is zero already.
        divisor = bundle.routine.let(select(pivot.equals(0), 1, pivot))
        with bundle.shared(step + 1, order) as row:
            matrix[row, step] = factor = matrix[row, step] / divisor
            with bundle.inner(step + 1, order) as column:
                matrix[row, column] -= factor * matrix[step, column]
        bundle.meet()


def _choose_pivots(bundle: Bundle, step: Term) -> None:
    routine = bundle.routine
    largest = routine.variable(abs(bundle.matrix[step, step]))
    chosen = routine.variable(bundle.number(step))
    with bundle.inner(step + 1, bundle.order) as row:
        size = abs(bundle.matrix[row, step])
        is_larger = routine.let(size > largest)
        routine.assign(chosen, select(is_larger, bundle.number(row), chosen))
        routine.assign(largest, select(is_larger, size, largest))
    with bundle.alone():
        bundle.pivots[step] = chosen + 1


def _exchange_rows(bundle: Bundle, step: Term) -> None:
    """Each matrix has its own pivot, so this step alone goes lane by lane."""
    matrix, rows = bundle.matrix, bundle.rows
    with bundle.each_matrix() as (lane, _):
        other = bundle.routine.let(bundle.row_number(bundle.pivots, step, lane) - 1)
        with bundle.routine.when(other.differs(step)):
            with bundle.alone():
                upper, lower = rows.get(step, lane), rows.get(other, lane)
                rows.put(step, lane, lower)
                rows.put(other, lane, upper)
            with bundle.shared(0, bundle.order) as column:
                upper, lower = matrix.get((step, column), lane), matrix.get((other, column), lane)
                matrix.put((step, column), lane, lower)
                matrix.put((other, column), lane, upper)


@contextmanager
def _each_column(
    bundle: Bundle, right: Array, solutions: Array, *, permuted: bool = False
) -> Iterator[None]:
    """Repeat a block that turns `bundle.column` from a right side into its solution."""
    order, columns = bundle.order, bundle.columns
    with _each(bundle, 0, columns) as column:
        with bundle.each_matrix() as (lane, item), bundle.shared(0, order) as row:
            source = bundle.row_number(bundle.rows, row, lane) if permuted else row
            bundle.column.put(row, lane, right.load((item * order + source) * columns + column))
        bundle.meet()
        yield
        with bundle.each_matrix() as (lane, item), bundle.shared(0, order) as row:
            place = (item * order + row) * columns + column
            bundle.routine.store(solutions, place, bundle.column.get(row, lane))


def _substitute(
    bundle: Bundle, *, upper: bool, unit: bool = False, transposed: bool = False
) -> None:
    matrix, unknowns, order = bundle.matrix, bundle.column, bundle.order
    with _each(bundle, 0, order) as step:
        known = order - 1 - step if upper else step
        value = bundle.routine.let(unknowns[known] / (1 if unit else matrix[known, known]))
        with bundle.shared(0, known) if upper else bundle.shared(known + 1, order) as row:
            unknowns[row] -= value * matrix[(known, row) if transposed else (row, known)]
        bundle.meet()
        with bundle.alone():
            unknowns[known] = value
    bundle.meet()
