"""Record what a release promises: its names, what its pickles name, a checkpoint and a model.

Run it once, with that release on the path, and never write its folder again:

    PYTHONPATH=RELEASE python tests/samples/make_release_samples.py tests/samples/NAME
"""

import contextlib
import inspect
import io
import pickle
import sys
from pathlib import Path

import cldiff
from cldiff import distributions, nn, optim
from cldiff.nn import functional as F
from cldiff.utils import data


def parameter_names(member):
    if isinstance(member, type):
        member = member.__init__
    if not (inspect.isfunction(member) and member.__module__.startswith("cldiff")):
        return []
    parameters = inspect.signature(member).parameters.values()
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [x.name for x in parameters if x.kind in named and x.name != "self"]


def trained():
    """Return a model and what goes with it, one step into training, and a way to go on."""
    cldiff.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.GELU(), nn.MaxPool1d(2))
    model.extend([nn.Flatten(), nn.Linear(8, 3), nn.LayerNorm(3)])
    model.squashes = [F.relu, cldiff.tanh]
    optimizer = optim.Adam(model.parameters(), lr=0.1, eps=0.01)
    schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    x = cldiff.tensor(cldiff.randn(5, 2, 6).numpy())
    step(model, optimizer, x)
    schedule.step()
    return model, optimizer, schedule, x


def step(model, optimizer, x):
    optimizer.zero_grad()
    y = model(x)
    for squash in model.squashes:
        y = squash(y)
    y.sum().backward()
    optimizer.step()
    return y.detach()


def others():
    """Return objects of the kinds that the model leaves out."""
    x = cldiff.tensor([[1.0, 5.0], [4.0, 2.0]])
    rows = data.TensorDataset(x)
    return {
        "size": x.shape,
        "selected": x.max(1),
        "extremes": x.aminmax(),
        "packed": nn.utils.rnn.pack_sequence([x[0], x[1, :1]]),
        "dtype": cldiff.float64,
        "format": cldiff.channels_last,
        "generator": cldiff.Generator().manual_seed(7),
        "normal": distributions.Normal(x, 1.0),
        "loader": data.DataLoader(data.Subset(rows, [1]), 1, shuffle=True),
        "recurrent": nn.ModuleDict({"lstm": nn.LSTM(2, 2), "cell": nn.GRUCell(2, 2)}),
        "encoder": nn.TransformerEncoderLayer(2, 1, 2),
    }


def named_by_pickles(items):
    found = set()

    class Recorder(pickle.Pickler):
        def reducer_override(self, item):
            if isinstance(item, type) or inspect.isfunction(item):
                met.add(f"{item.__module__} {item.__qualname__}")
            return NotImplemented

    for item in items:
        met = set()
        with contextlib.suppress(AttributeError, TypeError, pickle.PicklingError):
            Recorder(io.BytesIO()).dump(item)
            found |= {name for name in met if name.startswith("cldiff")}
    return sorted(found)


def main(folder):
    from docs.make_reference import sections

    folder.mkdir()
    members = {f"{path}.{name}": x for path, found in sections() for name, x in found.items()}
    lines = [" ".join([name, *parameter_names(x)]) for name, x in members.items()]
    (folder / "names.txt").write_text("\n".join(lines) + "\n")

    model, optimizer, schedule, x = trained()
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    held = pickle.dumps(parts | {"input": x, "others": others()})
    states = {name: part.state_dict() for name, part in parts.items()}
    cldiff.save(states | {"input": x}, folder / "checkpoint.safetensors")
    (folder / "model.pickle").write_bytes(held)
    cldiff.save([step(model, optimizer, x) for _ in range(2)], folder / "next-outputs.safetensors")

    hooked = nn.Linear(1, 1)
    handles = [hooked.register_forward_hook(print), hooked.register_forward_pre_hook(print)]
    items = [*members.values(), pickle.loads(held), hooked, *handles, x.device, nn.Buffer(x)]
    (folder / "pickled-names.txt").write_text("\n".join(named_by_pickles(items)) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
