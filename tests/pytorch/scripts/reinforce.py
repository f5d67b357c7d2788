"""REINFORCE learns to chase a target along a line."""

import random

import numpy as np
import torch
from torch import nn, optim
from torch.distributions import Categorical
from torch.nn import functional as F

torch.manual_seed(0)
world = random.Random(0)


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = nn.Linear(2, 16)
        self.scores = nn.Linear(16, 2)
        self.log_probabilities = []

    def forward(self, x):
        return F.softmax(self.scores(torch.tanh(self.hidden(x))), dim=1)

    def act(self, observation):
        choices = Categorical(self(torch.from_numpy(observation).float().unsqueeze(0)))
        action = choices.sample()
        self.log_probabilities.append(choices.log_prob(action))
        return action.item()


policy = Policy()
optimizer = optim.Adam(policy.parameters(), lr=3e-2)
history = []
for _ in range(60):
    position, rewards = 0.0, []
    for _ in range(8):
        target = position + world.choice([-1, 1])
        move = 2 * policy.act(np.array([position, target - position])) - 1
        rewards.append(float(position + move == target))
        position += 0.1 * move

    returns = [sum(0.3**delay * x for delay, x in enumerate(rewards[at:])) for at in range(8)]
    returns = torch.tensor(returns)
    advantages = (returns - returns.mean()) / (returns.std() + 1)
    terms = [
        -taken * gain for taken, gain in zip(policy.log_probabilities, advantages, strict=True)
    ]
    optimizer.zero_grad()
    torch.cat(terms).sum().backward()
    optimizer.step()
    del policy.log_probabilities[:]
    history.append(1 - sum(rewards) / 8)

# The share of wrong moves.
before, after = sum(history[:3]) / 3, sum(history[-10:]) / 10
