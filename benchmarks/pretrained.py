"""Time the two pretrained examples beside PyTorch: `python -m benchmarks.pretrained`.

It needs the 'pretrained' extra, PyTorch and transformers.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cldiff
from benchmarks import pretrained_peers as peers
from benchmarks.plan import restart_with_peer_environment
from benchmarks.report import table

sys.path += [str(Path(__file__).parents[1] / "examples" / name) for name in ("gpt", "resnet")]

from gpt_model import Writer
from gpt_sources import load_published
from resnet_model import PUBLISHED, load_model

GPT2 = "distilbert/distilgpt2"
PROMPT_TOKENS, NEW_TOKENS = 16, 32
FEWEST_RUNS = 3
SECONDS_FOR_THREADS_TO_REST = 0.3

# A name, then the same work in cldiff and in PyTorch. Each waits for its result, and returns it.
Contest = tuple[str, Callable[[], Any], Callable[[], Any]]


def forward_contest(name: str, ours: Any, theirs: Any, batch: np.ndarray, device: str) -> Contest:
    """Pit two functions of one batch against each other, with no gradients."""
    compiled = cldiff.compile(cldiff.no_grad()(ours))
    mine, other = cldiff.tensor(batch), torch.tensor(batch, device=device)
    return (
        name,
        lambda: compiled(mine).numpy(),
        torch.no_grad()(lambda: theirs(other).cpu().numpy()),
    )


def gpt_contests(device: str) -> Iterator[Contest]:
    """Generate greedily, and score a batch of text."""
    ours, theirs = load_published(GPT2), peers.gpt2(GPT2, device)
    tokens = np.random.default_rng(0).integers(ours.config.vocabulary, size=(2, 128))
    prompt, writer = tokens[0, :PROMPT_TOKENS].tolist(), Writer(ours, 64)
    yield (
        f"distilgpt2, {NEW_TOKENS} tokens after a prompt of {PROMPT_TOKENS}",
        lambda: list(writer.write(prompt, NEW_TOKENS)),
        lambda: peers.greedy(theirs, prompt, NEW_TOKENS),
    )
    yield forward_contest(
        "distilgpt2, logits of 2 x 128 tokens",
        lambda x: ours(x).amax(2),
        lambda x: theirs(x, use_cache=False).logits.amax(2),
        tokens,
        device,
    )


def resnet_contests(device: str) -> Iterator[Contest]:
    """Classify one image, and a batch."""
    ours, theirs = load_model()[0], peers.resnet18(PUBLISHED, device)
    for count in (1, 8):
        images = np.random.default_rng(0).standard_normal((count, 3, 224, 224), np.float32)
        yield forward_contest(f"ResNet-18, batch of {count}", ours, theirs, images, device)


def median_seconds(work: Callable[[], Any], seconds: float) -> float:
    """Repeat some work for about `seconds`."""
    time.sleep(SECONDS_FOR_THREADS_TO_REST)
    times: list[float] = []
    while len(times) < FEWEST_RUNS or sum(times) < seconds:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> None:
    """Check that both give the same results, then print their times."""
    models = {"gpt": gpt_contests, "resnet": resnet_contests}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=models)
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    parser.add_argument("--profile", action="store_true", help="also print cldiff's kernels")
    options = parser.parse_args()
    restart_with_peer_environment()
    device = cldiff.get_default_device()
    torch.backends.cudnn.allow_tf32 = False  # Both compute in float32.
    rows = [[f"On {device.name}", "cldiff", "PyTorch, eager", "PyTorch / cldiff"]]
    for model in [options.only] if options.only else models:
        for name, ours, theirs in models[model](device.type):
            np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=1e-3, err_msg=name)
            mine, other = (median_seconds(work, options.seconds) for work in (ours, theirs))
            rows.append(
                [name, f"{mine * 1e3:.1f} ms", f"{other * 1e3:.1f} ms", f"{other / mine:.2f}"]
            )
            if options.profile:
                with cldiff.profile() as profile:
                    ours()
                print(name, profile.table(), sep="\n")
    print(table(rows[0], rows[1:]))


if __name__ == "__main__":
    main()
