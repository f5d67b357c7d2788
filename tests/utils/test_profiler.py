"""PyTorch's profiler records the scheduled steps, and the blocks that they name."""

import json

import cldiff
from cldiff import profiler


def test_a_schedule_records_its_active_steps(tmp_path):
    x, seen = cldiff.randn(1 << 16).compute(), []
    write = profiler.tensorboard_trace_handler(tmp_path)

    def ready(record):
        seen.append((record.step_num, record.key_averages()))
        write(record)

    cycles = profiler.schedule(skip_first=1, wait=1, warmup=1, active=2, repeat=2)
    with profiler.profile(schedule=cycles, on_trace_ready=ready) as record:
        for _ in range(14):
            with profiler.record_function("double"):
                x = x * 2
            record.step()
    assert [step for step, _ in seen] == [5, 9]
    block, kernel = rows = seen[1][1]
    assert (block.key, block.count, kernel.count) == ("double", 2, 2)
    assert block.self_cpu_time_total == kernel.device_time_total
    assert len(rows.table(sort_by="cuda_time_total", row_limit=1).splitlines()) == 2
    assert [len(json.loads(x.read_text())["traceEvents"]) for x in tmp_path.iterdir()] == [2, 2]
