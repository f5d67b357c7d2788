"""A small transformer learns to reverse sequences."""

import math

import torch
from torch import nn, optim
from torch.nn import functional as F

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
symbols, length, width, steps = 8, 6, 32, 120


class Reverser(nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.arange(length).unsqueeze(1) * torch.exp(
            torch.arange(0, width, 2) * (-math.log(20.0) / width)
        )
        positions = torch.zeros(length, width)
        positions[:, 0::2] = torch.sin(angles)
        positions[:, 1::2] = torch.cos(angles)
        self.register_buffer("positions", 2 * positions)
        self.embedding = nn.Embedding(symbols, width)
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(width, symbols)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens) + self.positions))


model = Reverser().to(device)
optimizer = optim.AdamW(model.parameters(), weight_decay=0.01)
scheduler = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=steps)
history = []
for _ in range(steps):
    tokens = torch.randint(symbols, (32, length), device=device)
    loss = F.cross_entropy(model(tokens).flatten(0, 1), tokens.flip(1).flatten())
    optimizer.zero_grad(set_to_none=True)
    loss.backward()
    optimizer.step()
    scheduler.step()
    history.append(loss.item())

# In nats a symbol.
before, after = history[0], sum(history[-5:]) / 5
