"""A variational autoencoder learns images of horizontal and vertical bars."""

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

rows = torch.eye(6)[:, :, None].expand(6, 6, 6)
images = torch.cat([rows, rows.transpose(1, 2)]).repeat(16, 1, 1)
loader = DataLoader(TensorDataset(images), batch_size=48, shuffle=True)


class Autoencoder(nn.Module):
    def __init__(self, width=48, latent=4):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Flatten(), nn.Linear(36, width), nn.ReLU(), nn.Linear(width, 2 * latent)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, width), nn.ReLU(), nn.Linear(width, 36), nn.Sigmoid()
        )

    def forward(self, x):
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        code = mean + torch.randn_like(mean) * torch.exp(0.5 * log_variance)
        return self.decoder(code).view_as(x), mean, log_variance


model = Autoencoder().to(device)
optimizer = optim.Adam(model.parameters(), lr=1e-2)
history = []
for _ in range(40):
    total = 0.0
    for (batch,) in loader:
        batch = batch.to(device)
        rebuilt, mean, log_variance = model(batch)
        divergence = 0.5 * torch.sum(mean.pow(2) + log_variance.exp() - 1 - log_variance)
        loss = F.binary_cross_entropy(rebuilt, batch, reduction="sum") + divergence
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    history.append(total / len(loader.dataset))

# In nats an image. A decoder that ignores its code cannot get below 16.2.
before, after = history[0], history[-1]
