"""GPT-2, with a key-value cache for generation. Its parts have the published checkpoint's names."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

import cldiff
from cldiff import Tensor, nn
from cldiff.nn import functional as F


class Config(NamedTuple):
    """The size of a model."""

    vocabulary: int
    context: int = 128
    width: int = 128
    heads: int = 4
    layers: int = 4
    dropout: float = 0.0


class Attention(nn.Module):
    """Causal self-attention."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.c_attn = nn.Linear(config.width, 3 * config.width)
        self.c_proj = nn.Linear(config.width, config.width)

    def forward(self, x: Tensor, positions: Tensor, cache: tuple[Tensor, Tensor] | None) -> Tensor:
        """Attend within `x`, or add it to the cache at `positions` and attend to all of that."""
        queries, keys, values = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in self.c_attn(x).chunk(3, dim=2)
        )
        if cache is None:
            mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        else:
            # The cache keeps its shape, so that every new token runs the same kernels.
            keys = cache[0].index_copy_(2, positions, keys)
            values = cache[1].index_copy_(2, positions, values)
            visible = cldiff.arange(keys.shape[2]) <= positions[:, None]
            mixed = F.scaled_dot_product_attention(queries, keys, values, visible)
        return self.c_proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    """Attention and a feed-forward network, each added to its input."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.ln_1, self.attn, self.ln_2 = (
            nn.LayerNorm(width),
            Attention(config),
            nn.LayerNorm(width),
        )
        widen, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(OrderedDict(c_fc=widen, act=nn.GELU("tanh"), c_proj=narrow))
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, positions: Tensor, cache: tuple[Tensor, Tensor] | None) -> Tensor:
        """Return the next layer's input."""
        x = x + self.dropout(self.attn(self.ln_1(x), positions, cache))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class GPT(nn.Module):
    """A language model whose output layer is its token embedding."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocabulary, config.width)
        self.wpe = nn.Embedding(config.context, config.width)
        self.h = nn.ModuleList(Block(config) for _ in range(config.layers))
        self.ln_f = nn.LayerNorm(config.width)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif parameter.ndim == 2:
                depth = 2 * config.layers if "c_proj" in name else 1
                nn.init.normal_(parameter, std=0.02 / math.sqrt(depth))

    def features(
        self, tokens: Tensor, positions: Tensor, caches: list[tuple[Tensor, Tensor]] | None = None
    ) -> Tensor:
        """Return the last layer's output for tokens of shape (batch, length)."""
        x = self.wte(tokens) + self.wpe(positions)
        for layer, block in enumerate(self.h):
            x = block(x, positions, caches[layer] if caches else None)
        return self.ln_f(x)

    def forward(self, tokens: Tensor) -> Tensor:
        """Return the logits of the token that follows each."""
        return F.linear(self.features(tokens, cldiff.arange(tokens.shape[1])), self.wte.weight)


class Writer:
    """Continues texts a token at a time, remembering at most `window` tokens.

    A temperature of 0 always takes the likeliest token.
    """

    def __init__(self, model: GPT, window: int, temperature: float = 0.0) -> None:
        config = model.config
        self.model, self.temperature = model.eval(), temperature
        self.window = min(window, config.context)
        shape = (1, config.heads, self.window, config.width // config.heads)
        self.caches = [(cldiff.zeros(shape), cldiff.zeros(shape)) for _ in model.h]
        self._replay = cldiff.compile(self._next_token)

    @cldiff.no_grad()
    def _next_token(self, tokens: Tensor, positions: Tensor) -> Tensor:
        last = self.model.features(tokens, positions, self.caches)[:, -1]
        logits = F.linear(last, self.model.wte.weight)
        if self.temperature:
            # The largest of the logits plus Gumbel noise is a draw from their softmax.
            logits = logits / self.temperature - (-cldiff.rand_like(logits).log()).log()
        return logits.argmax(1)

    def write(self, prompt: list[int], count: int) -> Iterator[int]:
        """Yield the `count` tokens that follow a prompt."""
        text, unread, start = list(prompt), prompt[-self.window :], 0
        for _ in range(count):
            if start + len(unread) > self.window:
                # Positions are absolute, so a full cache cannot slide: read its later half again.
                unread, start = text[-((self.window + 1) // 2) :], 0
            step = self._replay if len(unread) == 1 else self._next_token
            positions = cldiff.tensor(range(start, start + len(unread)))
            text.append(step(cldiff.tensor([unread]), positions).item())
            unread, start = text[-1:], start + len(unread)
            yield text[-1]
