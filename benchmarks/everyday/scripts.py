"""The scripts. Each is a generator that takes a step, and yields the number it read, forever."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.models import Library, Module, Tensor, compose, mlp

Steps = Iterator[float]


class Setting:
    """A library and a device. A repeatable setting keeps the library's own random numbers out."""

    def __init__(self, torch: Library, device: str, repeatable: bool = False) -> None:
        self.torch, self.device, self.repeatable = torch, device, repeatable
        self.random = np.random.default_rng(0)
        torch.manual_seed(0)

    def upload(self, array: np.ndarray) -> Tensor:
        """Put an array on the device."""
        return self.torch.from_numpy(array).to(self.device)

    def normal(self, *shape: int) -> np.ndarray:
        """Draw float32 numbers."""
        return self.random.standard_normal(shape, np.float32)

    def place(self, model: Module) -> Module:
        """Put a model on the device."""
        if self.repeatable:
            nn = self.torch.nn
            weights = {name: 0.2 * self.normal(*p.shape) for name, p in model.named_parameters()}
            model.load_state_dict({n: self.upload(w) for n, w in weights.items()}, strict=False)
            for module in model.modules():
                module.training = not isinstance(module, nn.Dropout | nn.MultiheadAttention)
        return model.to(self.device)

    def trainer(self, model: Module, clip: bool = False) -> Callable[[Tensor], float]:
        """Return a function that takes a step of Adam down a loss, and reads the loss."""
        optimizer = self.torch.optim.Adam(model.parameters())

        def descend(loss: Tensor) -> float:
            optimizer.zero_grad()
            loss.backward()
            if clip:
                self.torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss.item()

        return descend

    def classify(self, model: Module, dataset: object, batch: int) -> Steps:
        """Train a classifier on a shuffled dataset, epoch after epoch."""
        descend, cross_entropy = self.trainer(model), self.torch.nn.functional.cross_entropy
        loader = self.torch.utils.data.DataLoader(dataset, batch, shuffle=not self.repeatable)
        while True:
            for *inputs, labels in loader:
                logits = model(*(each.to(self.device) for each in inputs))
                yield descend(cross_entropy(logits, labels.to(self.device)))


def tabular(torch: Library, setting: Setting) -> Steps:
    """13-64-64-3 with ReLU and one dropout; batch 32."""
    nn = torch.nn
    hidden = [nn.Linear(13, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 64), nn.ReLU()]
    model = setting.place(nn.Sequential(*hidden, nn.Linear(64, 3)))
    descend = setting.trainer(model)
    while True:
        rows = setting.normal(32, 13)
        x, y = setting.upload(rows), setting.upload(rows[:, :3].argmax(1))
        yield descend(nn.functional.cross_entropy(model(x), y))


def digits(torch: Library, setting: Setting) -> Steps:
    """784-256-128-10, fed by a shuffling DataLoader over a TensorDataset; batch 64."""
    images = setting.normal(6400, 784)
    tensors = torch.from_numpy(images), torch.from_numpy(images[:, :10].argmax(1))
    return setting.classify(setting.place(mlp(torch)), torch.utils.data.TensorDataset(*tensors), 64)


def policy(torch: Library, setting: Setting) -> Steps:
    """No training: 4-64-64-2 with tanh on one row, and one sampled action."""
    nn = torch.nn
    layers = [nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 2)]
    model = setting.place(nn.Sequential(*layers))
    while True:
        with torch.no_grad():
            logits = model(setting.upload(setting.normal(1, 4)))
            action = torch.distributions.Categorical(logits=logits).sample().item()
        yield logits[0, 0].item() if setting.repeatable else action


def lstm(torch: Library, setting: Setting) -> Steps:
    """Embedding 65 to 64, two LSTM layers of 128, a linear head; 32 sequences of 64; clipping."""
    nn = torch.nn
    layers = nn.Embedding(65, 64), nn.LSTM(64, 128, 2, batch_first=True), nn.Linear(128, 65)
    model = compose(torch, lambda x, embed, recur, head: head(recur(embed(x))[0]), *layers)
    descend = setting.trainer(setting.place(model), clip=True)
    while True:
        text = setting.random.integers(65, size=(32, 65))
        x, y = setting.upload(text[:, :-1].copy()), setting.upload(text[:, 1:].copy())
        yield descend(nn.functional.cross_entropy(model(x).reshape(-1, 65), y.reshape(-1)))


def pinn(torch: Library, setting: Setting) -> Steps:
    """2-20x5-1 with tanh; Burgers' residual at 2,000 points, by grad(create_graph=True)."""
    nn = torch.nn
    hidden = [layer for width in (2, 20, 20, 20, 20) for layer in (nn.Linear(width, 20), nn.Tanh())]
    model = setting.place(nn.Sequential(*hidden, nn.Linear(20, 1)))
    descend = setting.trainer(model)

    def derivative(output: Tensor, input: Tensor) -> Tensor:
        return torch.autograd.grad(output, input, torch.ones_like(output), create_graph=True)[0]

    while True:
        x, t = (setting.upload(setting.normal(2000, 1)).requires_grad_() for _ in range(2))
        u = model(torch.cat([x, t], 1))
        u_x = derivative(u, x)
        residual = derivative(u, t) + u * u_x - 0.01 / np.pi * derivative(u_x, x)
        yield descend((residual**2).mean())


def resnet(torch: Library, setting: Setting) -> Steps:
    """A stem and three residual blocks (16, 32, 64) with batch norm; one batch of 64x3x32x32."""
    nn = torch.nn

    def convolution(inputs: int, outputs: int, size: int, stride: int) -> Module:
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs))

    def block(inputs: int, outputs: int, stride: int) -> Module:
        first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3, 1)
        shortcut = nn.Identity() if stride == 1 else convolution(inputs, outputs, 1, stride)
        branch = nn.Sequential(first, nn.ReLU(), second)
        return compose(torch, lambda x, f, g: torch.relu(f(x) + g(x)), branch, shortcut)

    stem = [convolution(3, 16, 3, 1), nn.ReLU()]
    blocks = [block(16, 16, 1), block(16, 32, 2), block(32, 64, 2)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    model = setting.place(nn.Sequential(*stem, *blocks, *head))
    descend = setting.trainer(model)
    x = setting.upload(setting.normal(64, 3, 32, 32))
    y = setting.upload(setting.random.integers(10, size=64))
    while True:
        yield descend(nn.functional.cross_entropy(model(x), y))


def encoder(torch: Library, setting: Setting) -> Steps:
    """Two TransformerEncoderLayer(64, 4, 128); 16 sequences of 20 to 59 tokens; clipping."""
    nn = torch.nn
    blocks = [nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(2)]
    layers = nn.Sequential(nn.Embedding(100, 64), *blocks), nn.Linear(64, 2)
    model = compose(torch, lambda x, body, head: head(body(x).mean(1)), *layers)
    descend = setting.trainer(setting.place(model), clip=True)
    while True:
        tokens = setting.random.integers(100, size=(16, setting.random.integers(20, 60)))
        x, y = setting.upload(tokens), setting.upload(tokens[:, 0] % 2)
        yield descend(nn.functional.cross_entropy(model(x), y))


def gradcheck(torch: Library, setting: Setting) -> Steps:
    """No training: gradcheck of seven functions, at 4x4 in float64."""
    functional = torch.nn.functional
    functions = [torch.exp, torch.log, torch.tanh, torch.sqrt]
    functions.append(lambda x: torch.maximum(x, x * x))
    functions.append(lambda x: functional.log_softmax(x, 1))
    functions.append(lambda x: functional.layer_norm(x, (4,)))
    while True:
        x = setting.upload(setting.random.uniform(0.5, 1.5, (4, 4))).requires_grad_()
        yield sum(torch.autograd.gradcheck(function, (x,)) for function in functions)


def padding(torch: Library, setting: Setting) -> Steps:
    """A Dataset that pads 2 to 13 integers and scales 8 floats; a tiny model; batch 32."""
    nn, random, base = torch.nn, setting.random, torch.utils.data.Dataset
    sentences = [random.integers(1, 50, random.integers(2, 14)).tolist() for _ in range(1600)]
    measurements = random.uniform(0, 255, (1600, 8)).tolist()

    class Records(base):
        def __len__(self) -> int:
            return len(sentences)

        def __getitem__(self, index: int) -> tuple[Tensor, Tensor, int]:
            sentence = sentences[index]
            tokens = torch.zeros(16, dtype=torch.long)
            tokens[: len(sentence)] = torch.tensor(sentence)
            return tokens, torch.tensor(measurements[index]) / 255, len(sentence) % 2

    class Tiny(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding, self.head = nn.Embedding(50, 16), nn.Linear(24, 2)

        def forward(self, tokens: Tensor, features: Tensor) -> Tensor:
            return self.head(torch.cat([self.embedding(tokens).mean(1), features], 1))

    return setting.classify(setting.place(Tiny()), Records(), 32)


def episodes(torch: Library, setting: Setting) -> Steps:
    """REINFORCE: 20 to 199 single-row samples of 4-128-2, then one cat, sum and update."""
    nn = torch.nn
    model = setting.place(nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2)))
    descend = setting.trainer(model)
    while True:
        log_probabilities, rewards = [], []
        for state in setting.normal(setting.random.integers(20, 200), 1, 4):
            choices = torch.distributions.Categorical(logits=model(setting.upload(state)))
            action = setting.upload(state[:, :2].argmax(1)) if setting.repeatable else None
            action = choices.sample() if action is None else action
            log_probabilities.append(choices.log_prob(action))
            rewards.append(float(action.item() == (state[0, 0] > 0)))
        returns = list(itertools.accumulate(reversed(rewards), lambda later, r: r + 0.99 * later))
        weights = torch.tensor(returns[::-1], device=setting.device)
        yield descend(-(torch.cat(log_probabilities) * weights).sum())


@dataclass(frozen=True)
class Script:
    """A script, and how many steps it takes."""

    start: Callable[[Library, Setting], Steps]
    steps: int


SCRIPTS = {
    script.start.__name__: script
    for script in (
        Script(tabular, 1000),
        Script(digits, 500),
        Script(policy, 3000),
        Script(lstm, 20),
        Script(pinn, 100),
        Script(resnet, 10),
        Script(encoder, 60),
        Script(gradcheck, 5),
        Script(padding, 200),
        Script(episodes, 30),
    )
}
