"""The training step that tests compile."""

import cldiff
from cldiff import optim
from cldiff.nn import functional as F


def compiled_step(model):
    optimizer = optim.Adam(model.parameters())

    @cldiff.compile
    def step(x, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step
