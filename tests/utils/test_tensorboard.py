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


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    monkeypatch.delitem(sys.modules, "cldiff.utils.tensorboard")
    with pytest.raises(ImportError, match=r"cldiff\[tensorboard\]"):
        __import__("cldiff.utils.tensorboard")
