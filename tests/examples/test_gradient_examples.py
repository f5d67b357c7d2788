import re
import runpy
from pathlib import Path

import pytest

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


def test_the_gaussian_process_finds_the_noise(capsys, monkeypatch, tmp_path):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("sys.argv", ["fit.py", "--plot", str(tmp_path / "plot.png")])
    output = output_of("gaussian_process/fit.py", capsys)
    assert abs(float(re.search(r"noise: (\S+)", output)[1]) - 0.2) < 0.04
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
