import re
import subprocess
import sys
from pathlib import Path

import pytest
from gpt_model import GPT, Config, Writer
from gpt_sources import read_text

import cldiff

FOLDER = Path(__file__).parents[2] / "examples" / "gpt"
TINY = ["--layers", "1", "--heads", "1", "--context", "16", "--batch-size", "8", "--tokens", "0"]


def run(script, folder, *arguments):
    command = [sys.executable, "-Werror:cldiff.compile runs", FOLDER / script, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8")


def test_learns_a_text_and_writes_on_past_its_context(tmp_path, without_builds):
    (tmp_path / "text").write_bytes(b"\xef\xbb\xbf" + b"one two three\r\n" * 50)
    training = run("train.py", tmp_path, "text", *TINY, "--steps", "200", "--lr", "0.01")
    assert "text: 700 tokens, 9 different" in training.stdout, training.stderr
    assert float(re.findall(r"unseen text (\S+)", training.stdout)[-1]) < 0.2
    greedy = ["--model", "gpt.safetensors", "--temperature", "0", "--tokens", "34"]
    assert run("generate.py", tmp_path, "one two ", *greedy).stdout == "one two three\n" * 3 + "\n"
    assert "never seen the character 'z'" in run("generate.py", tmp_path, "z", *greedy).stderr


@pytest.mark.slow
def test_learns_in_float16(tmp_path):
    (tmp_path / "text").write_text("one two three\n" * 50)
    options = ["--steps", "100", "--lr", "0.01", "--precision", "float16"]
    training = run("train.py", tmp_path, "text", *TINY, *options)
    assert training.returncode == 0, training.stderr
    assert float(re.findall(r"unseen text (\S+)", training.stdout)[-1]) < 0.5


def test_the_cache_changes_no_token_and_later_tokens_build_nothing():
    cldiff.manual_seed(0)
    model = GPT(Config(vocabulary=9, context=16, width=32, heads=1, layers=1))
    for parameter in model.parameters():
        if parameter.ndim == 2:
            cldiff.nn.init.normal_(parameter, std=0.5)  # large, so that attention matters
    tokens = Writer(model, 16).write([1], 16)
    text = [1, next(tokens)]
    with cldiff.profile() as profile:
        text += tokens
    assert profile.builds == 0
    assert len(set(text)) > 2
    with cldiff.no_grad():
        assert model(cldiff.tensor([text[:-1]])).argmax(2).tolist() == [text[1:]]


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (b"caf\xc3\xa9\nau lait\n", None),
        (b"\xef\xbb\xbfcaf\xc3\xa9\r\nau lait\r\n", None),
        (b"caf\xc3\xa9\rau lait\r", None),
        (b"caf\xe9\r\nau lait\r\n", "cp1252"),
        ("café\r\nau lait\r\n".encode("utf-16"), "utf-16"),
    ],
)
def test_reads_text_as_editors_save_it(tmp_path, content, encoding):
    (tmp_path / "text").write_bytes(content)
    assert read_text(tmp_path / "text", encoding) == "café\nau lait\n"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"caf\xe9 " * 50, "--encoding"),
        (("tea " * 50).encode("utf-16-le"), "--encoding"),
        (b"short", "has 5 tokens, but --context 16 needs at least 34"),
        (b"", "has 0 tokens"),
    ],
)
def test_bad_text_ends_with_its_cause(tmp_path, content, cause):
    (tmp_path / "text").write_bytes(content)
    result = run("train.py", tmp_path, "text", *TINY)
    assert result.returncode != 0
    assert cause in result.stderr
    assert "Traceback" not in result.stderr
