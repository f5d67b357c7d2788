import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import cldiff

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(script, capsys):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return capsys.readouterr().out


def test_the_diffusion_coefficient_is_recovered(capsys):
    output = output_of("diffusion/recover.py", capsys)
    assert "gradcheck passed: True" in output
    assert abs(float(re.search(r"recovered (\S+);", output)[1]) - 0.18) < 0.002


def test_the_physics_informed_network_finds_the_solution(capsys):
    output = output_of("pinn/oscillator.py", capsys)
    after_adam, after_lbfgs = map(float, re.findall(r"error after \S+ (\S+)", output))
    assert after_lbfgs < min(after_adam, 0.01)


def test_the_gaussian_process_finds_scipys_optimum(capsys, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("sys.argv", ["fit.py", "--plot", str(tmp_path / "plot.png")])
    script = runpy.run_path(str(EXAMPLES / "gaussian_process/fit.py"), run_name="__main__")
    found = re.findall(r"(?:length|amplitude|noise): (\S+)", capsys.readouterr().out)
    cldiff.manual_seed(0)
    x, y = (part.numpy() for part in script["observations"]())

    def loss(logarithms):
        length, amplitude, noise = np.exp(logarithms)
        prior = amplitude**2 * np.exp(-(((x[:, None] - x) / length) ** 2) / 2)
        return -stats.multivariate_normal.logpdf(y, cov=prior + noise**2 * np.eye(len(x)))

    best = optimize.minimize(loss, [0, 0, -1], bounds=[(-3, 2)] * 3)
    np.testing.assert_allclose(np.array(found, float), np.exp(best.x), atol=2e-3)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
