import struct
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

import cldiff
from cldiff.utils.tensorboard import SummaryWriter


def logged(folder):
    """Read the records, each of which is a length, a checksum, an event and a checksum."""
    content, found = next(folder.glob("events.*")).read_bytes(), {}
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event = Event.FromString(content[12 : 12 + length])
        found |= {value.tag: (event.step, value) for value in event.summary.value}
        content = content[16 + length :]
    return found


def test_tensors_are_logged(tmp_path):
    weights = cldiff.tensor([1.0, 5.0], requires_grad=True)
    with SummaryWriter(log_dir=tmp_path) as writer:
        writer.add_scalar("loss", weights[1], global_step=cldiff.tensor(7))
        writer.add_histogram("weights", weights, 2)
        writer.add_image("picture", img_tensor=cldiff.zeros(3, 4, 5))
        writer.add_scalars("both", {"first": weights[0]})
        writer.add_hparams({"rate": 0.1, "seed": None}, {"score": weights[0]}, run_name="run")
        with pytest.warns(UserWarning, match="draws no graph"):
            writer.add_graph(cldiff.nn.ReLU(), weights)
    found = logged(tmp_path)
    assert (found["loss"][0], found["loss"][1].simple_value) == (7, 5)
    assert (found["weights"][1].histo.sum, found["picture"][1].image.width) == (6, 5)
    assert b"ReLU" in found["model/text_summary"][1].tensor.string_val[0]
    assert logged(tmp_path / "run")["score"][1].simple_value == 1
    assert logged(tmp_path / "both" / "first")["both"][1].simple_value == 1


@pytest.mark.parametrize("dtype", [cldiff.float16, cldiff.bfloat16], ids=str)
def test_halves_are_logged_as_their_numbers(tmp_path, dtype):
    picture = cldiff.tensor([[[0.25, 1], [0.5, 0.75]]] * 3)
    for name, x in (("half", picture.to(dtype)), ("single", picture)):
        with SummaryWriter(log_dir=tmp_path / name) as writer:
            writer.add_scalar("scalar", x[0, 0, :1])
            writer.add_histogram("histogram", x)
            writer.add_image("image", x)
    assert logged(tmp_path / "half") == logged(tmp_path / "single")


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    monkeypatch.delitem(sys.modules, "cldiff.utils.tensorboard")
    with pytest.raises(ImportError, match=r"cldiff\[tensorboard\]"):
        __import__("cldiff.utils.tensorboard")
