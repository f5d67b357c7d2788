"""The arithmetic of tiles and tilings, with no device."""

import dataclasses
import itertools

import numpy as np
import pytest

import cldiff
from benchmarks import kernels
from cldiff.compiler.extents import Extents
from cldiff.compiler.planning import make_plan
from cldiff.compiler.templates.tensor_cores import tiling
from cldiff.compiler.templates.tensor_cores.tiles import Tile
from cldiff.execution import proving
from cldiff.graph.attention import AttentionPart, AttentionSizes

HOPPER, AMPERE = kernels.TARGETS["hopper"], kernels.TARGETS["ampere"]


def banks(addresses, width=16):
    return sorted((np.add.outer(np.ravel(addresses), np.arange(0, width, 4)) // 4 % 32).flat)


def test_a_tile_has_one_place_for_each_chunk_and_it_is_the_hardwares():
    line, chunk = np.mgrid[:64, :16]
    places = Tile(None, 1024, 64, False).offset(line, chunk, line % 8)
    plain = 1024 + chunk // 8 * 64 * 128 + line * 128 + chunk % 8 * 16
    # The 128-byte swizzle: bits 7 to 9 of an address flip its bits 4 to 6.
    np.testing.assert_array_equal(places, plain ^ (plain >> 7 & 7) << 4)
    assert banks(places[8:16, 11]) == banks(places[3, :8]) == list(range(32))


def test_a_warp_reads_turned_tf32_from_every_bank():
    row, member = np.mgrid[16:24, :4]
    places = Tile(None, 0, 32, True, 2).offset(member + 12, row >> 2, member) + row % 4 * 4
    assert banks(places, 4) == list(range(32))


@pytest.mark.parametrize("target", [HOPPER, AMPERE], ids=["hopper", "ampere"])
def test_no_tiling_asks_for_more_memory_than_the_card_has_or_sums_too_long(target):
    room = target.tensor_cores.local_bytes
    for rows, columns, depth in itertools.product([16, 300, 50_000], repeat=3):
        chosen, parts = tiling.tensor_tiling(target, Extents(1, rows, columns, depth), cldiff.half)
        assert chosen.local_bytes <= room
        assert depth <= 16384 * parts
    for width, part in itertools.product([32, 64, 80, 128], AttentionPart):
        sizes = AttentionSizes(64, 512, 512, width, width, True)
        assert tiling.attention_tiling(target, sizes, cldiff.bfloat16, part).local_bytes <= room


def test_the_known_product_proves_bulk_copies_too():
    (launch,) = make_plan(proving._product(), proving._trial(HOPPER)).steps
    assert "ptx_fetch_box" in launch.assembly.source.definition


@pytest.mark.parametrize(
    ("dtype", "size", "tf32", "expected"),
    [
        (cldiff.bfloat16, 1024, False, True),
        (cldiff.float32, 1024, True, True),
        (cldiff.float32, 1024, False, False),
        (cldiff.float64, 1024, True, False),
        (cldiff.bfloat16, 128, False, False),
    ],
)
def test_which_products_get_the_tensor_cores(dtype, size, tf32, expected):
    def program():
        x = kernels.given(size, size, dtype=dtype.numpy.type)
        return [x @ x]

    cores = HOPPER.tensor_cores._replace(tf32=tf32)
    target = dataclasses.replace(HOPPER, tensor_cores=cores)
    assert make_plan(kernels.request_of(program), target).uses_tensor_cores is expected
