"""A thread's rare states are its own, though the usual ones are read without asking whose."""

from concurrent.futures import ThreadPoolExecutor

import cldiff
from cldiff.tape.regime import _Regime, regime


def test_one_thread_leaving_a_state_does_not_end_anothers():
    def trace_briefly():
        seen = regime.tracing
        regime.tracing = True
        regime.tracing = False
        return seen

    regime.tracing = True
    try:
        with ThreadPoolExecutor(1) as other:
            assert other.submit(trace_briefly).result() is False
        assert regime.tracing is True
    finally:
        regime.tracing = False
    assert regime.tracing is False


def test_reads_are_quick_again_after_a_capture_a_trace_and_a_vmap():
    cldiff.compile(cldiff.func.vmap(lambda x: x.softmax(0)))(cldiff.ones(3, 17))
    assert type(regime) is _Regime
