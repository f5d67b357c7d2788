import os
import re
import subprocess
import sys
from pathlib import Path

import mnist_data
import numpy as np
import pytest
from matplotlib.image import imread

SCRIPT = Path(__file__).parents[1] / "examples" / "mnist" / "train.py"


def train(folder, *arguments):
    command = [sys.executable, SCRIPT, "--offline", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def accuracies(run):
    assert run.returncode == 0, run.stderr
    return [float(text) for text in re.findall(r"^test accuracy (\d+\.\d\d)%$", run.stdout, re.M)]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("digits") / "mnist.npz"
    arrays = (array for digits in mnist_data.read_sample() for array in digits)
    np.savez(path, **dict(zip(("x_train", "y_train", "x_test", "y_test"), arrays, strict=True)))
    return path


# 96 leaves a short last batch; 100 does not, which spares the cnn a second set of kernels.
@pytest.mark.parametrize(("model", "batch_size"), [("mlp", "96"), ("cnn", "100")])
def test_learns_real_digits_and_saves_a_picture(tmp_path, sample, model, batch_size):
    run = train(
        tmp_path, "--data", sample, "--model", model, "--epochs", "2", "--batch-size", batch_size
    )
    first, second = accuracies(run)
    assert first > 80
    assert second > 90
    assert re.search(r"^device: \S", run.stdout, re.M)
    assert "epoch 2/2" in run.stderr
    assert imread(tmp_path / "mnist.png").std() > 0


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data", "nowhere"], "nowhere: no such file or folder"),
        (["--device", "abacus"], "abacus"),
        (["--batch-size", "0"], "must be positive"),
        (["--picture", "nowhere/run.png"], "there is no folder nowhere"),
    ],
)
def test_bad_input_ends_with_its_cause(tmp_path, arguments, cause):
    run = train(tmp_path, *arguments)
    assert run.returncode != 0
    assert cause in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr


@pytest.mark.slow
@pytest.mark.skipif("MNIST_DIR" not in os.environ, reason="MNIST_DIR must name the full data set")
@pytest.mark.parametrize(("model", "least"), [("mlp", 97.5), ("cnn", 98.8)])
def test_defaults_reach_the_promised_accuracy(tmp_path, model, least):
    run = train(tmp_path, "--data", Path(os.environ["MNIST_DIR"]).resolve(), "--model", model)
    _, _, last = accuracies(run)
    assert last >= least
