"""`python -m cldiff run` behaves as `python` does, with `torch` meaning cldiff."""

import signal

import pytest

SURROUNDINGS = """
import atexit, pickle, sys
class Own: pass
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(sorted(globals()))
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))) is Own))
"""


@pytest.mark.parametrize("target", [["tool/__main__.py"], ["tool"], ["-m", "tool"]], ids=" ".join)
def test_the_surroundings_are_pythons(python, tmp_path, target):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__main__.py").write_text(SURROUNDINGS)
    command = [*target, "--help", "-m", "--", "run"]
    found = python("-m", "cldiff", "run", *command)
    assert found == python(*command)
    assert found[1].endswith("True\n")


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("import sys; sys.exit(3)", 3),
        ("def f():\n    1 / 0\nf()", 1),
        ("def f(:", 1),
        ("raise KeyboardInterrupt", -signal.SIGINT),
    ],
)
def test_a_failure_looks_as_under_python(python, tmp_path, source, status):
    (tmp_path / "script.py").write_text(source)
    found = python("-m", "cldiff", "run", "script.py")
    assert found == python("script.py")
    assert found[0] == status


def test_a_bad_command_line_is_refused(python):
    assert python("-m", "cldiff", "run")[0] == 2
    status, _, complaint = python("-m", "cldiff", "run", "absent.py")
    assert status == 2
    assert "absent.py" in complaint


def test_torch_means_cldiff_and_what_is_missing_says_so(run):
    run("""
        import importlib.util, pytest
        import torch.nn.functional as F, torch.backends.cudnn as cudnn
        import cldiff, torch
        from torch.utils.data import DataLoader
        assert torch is cldiff and F is cldiff.nn.functional and cudnn is cldiff.backends.cudnn
        assert DataLoader is cldiff.utils.data.DataLoader and importlib.util.find_spec("torch")
        assert torch.__version__ >= "2.4" and (2, 13) <= torch.__version__ < "3"
        assert not hasattr(torch, "absent") and getattr(F, "absent", 5) == 5
        for code, kind in [
            ("torch.absent", AttributeError),
            ("torch.nn.absent", AttributeError),
            ("import torch.absent.deeper", ModuleNotFoundError),
            ("from torch.cuda import absent", ImportError),
        ]:
            with pytest.raises(kind, match="torch.*absent is not in cldiff.*docs/pytorch.md"):
                exec(code)
    """)


def test_a_missing_method_says_so(python, tmp_path):
    (tmp_path / "script.py").write_text("import torch\ntorch.zeros(1).absent()")
    assert "Tensor.absent is not in cldiff" in python("-m", "cldiff", "run", "script.py")[2]


def test_other_libraries_take_our_tensors(run):
    run("""
        import einops, einops.layers.torch, matplotlib.figure, scipy.special, torch
        x = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        assert einops.rearrange(x, "a b -> (b a)").tolist() == [1, 3, 2, 4]
        assert einops.layers.torch.Rearrange("a b -> b a")(x).tolist() == [[1, 3], [2, 4]]
        assert scipy.special.softmax([0, 0]).tolist() == [0.5, 0.5]
        (line,) = matplotlib.figure.Figure().subplots().plot(x[1])
        assert line.get_xydata().tolist() == [[0, 3], [1, 4]]
    """)


def test_a_spawned_process_stands_in_too(run):
    output = run("""
        import multiprocessing, torch
        def report():
            print(torch.__name__)
        if __name__ == "__main__":
            process = multiprocessing.get_context("spawn").Process(target=report)
            process.start()
            process.join()
    """)
    assert output == "cldiff\n"


def test_the_call_for_notebooks_can_be_repeated_but_must_come_first(python):
    call = "import cldiff, sys; {}; cldiff.stand_in_for_torch(); print(__import__('torch'))"
    assert "'cldiff'" in python("-c", call.format("cldiff.stand_in_for_torch()"))[1]
    assert "already imported" in python("-c", call.format("sys.modules['torch'] = sys"))[2]
