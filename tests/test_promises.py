"""What the first release offered and stored still works. Its samples are never written again."""

import inspect
import pickle
import pkgutil
from pathlib import Path

import pytest
from samples.make_release_samples import parameter_names, step, trained

import cldiff
from cldiff.nn import functional as F
from cldiff.nn.utils.rnn import pad_packed_sequence

RELEASE = Path(__file__).with_name("samples") / "82a56b6"


def rows(name):
    return [line.split() for line in (RELEASE / name).read_text().splitlines()]


def test_every_name_remains_with_its_parameters_in_their_order():
    changed = {}
    for name, *before in rows("names.txt"):
        now = parameter_names(pkgutil.resolve_name(name))
        if [parameter for parameter in now if parameter in before] != before:
            changed[name] = before, now
    assert changed == {}


def test_every_class_and_function_that_a_pickle_could_name_resolves():
    for module, name in rows("pickled-names.txt"):
        reference = pickle.PROTO + b"\x04" + pickle.GLOBAL + f"{module}\n{name}\n".encode()
        assert callable(pickle.loads(reference + pickle.STOP))


@pytest.fixture
def unpickled():
    return pickle.loads((RELEASE / "model.pickle").read_bytes())


def assert_training_goes_on(model, optimizer, schedule, x):
    for expected in cldiff.load(RELEASE / "next-outputs.safetensors"):
        cldiff.testing.assert_close(step(model, optimizer, x), expected, rtol=1e-4, atol=1e-4)
    schedule.step()
    assert optimizer.param_groups[0]["lr"] == 0.025


def test_training_goes_on_from_the_pickle(unpickled):
    assert unpickled["model"].squashes == [F.relu, inspect.unwrap(cldiff.tanh)]
    assert_training_goes_on(*map(unpickled.get, ("model", "optimizer", "schedule", "input")))


def test_public_functions_still_pickle_as_themselves():
    functions = [F.relu, F.conv2d, cldiff.tanh, cldiff.add, cldiff.zeros]
    assert pickle.loads(pickle.dumps(functions)) == functions


def test_training_goes_on_from_the_checkpoint():
    *parts, x = trained()
    step(*parts[:2], -x)
    saved = cldiff.load(RELEASE / "checkpoint.safetensors")
    for part, name in zip(parts, ("model", "optimizer", "schedule"), strict=True):
        part.load_state_dict(saved[name])
    assert_training_goes_on(*parts, saved["input"])


def test_the_other_pickled_objects_keep_their_meaning(unpickled):
    found = unpickled["others"]
    assert type(found["size"]) is cldiff.Size and found["size"].numel() == 4
    assert found["selected"].indices.tolist() == [1, 0] and found["extremes"].max.item() == 5
    assert pad_packed_sequence(found["packed"])[1].tolist() == [2, 1]
    assert found["dtype"] is cldiff.float64 and found["format"] is cldiff.channels_last
    assert found["generator"].initial_seed() == 7
    assert [batch.tolist() for (batch,) in found["loader"]] == [[[4, 2]]]
    x = found["normal"].mean
    assert found["recurrent"]["lstm"](x)[0].shape == found["recurrent"]["cell"](x).shape == (2, 2)
    assert found["encoder"](x).shape == (2, 2)
