"""A convolutional GAN learns to draw noisy copies of one small picture."""

import torch
from torch import nn, optim

torch.manual_seed(0)
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
batch_size, latent = 32, 4
picture = (torch.eye(4, device=device) - 0.5).view(1, 1, 4, 4)


def initialise(module):
    if isinstance(module, (nn.Conv2d, nn.ConvTranspose2d)):
        nn.init.normal_(module.weight.data, 0.0, 0.02)


generator = nn.Sequential(
    nn.ConvTranspose2d(latent, 16, 2, bias=False),
    nn.BatchNorm2d(16),
    nn.ReLU(True),
    nn.ConvTranspose2d(16, 1, 4, 2, 1),
    nn.Tanh(),
)
discriminator = nn.Sequential(
    nn.Conv2d(1, 16, 4, 2, 1), nn.LeakyReLU(0.2, inplace=True), nn.Flatten(), nn.Linear(64, 1)
)
generator.to(device).apply(initialise)
discriminator.to(device).apply(initialise)
criterion = nn.BCEWithLogitsLoss()
forger = optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.999))
judge = optim.Adam(discriminator.parameters(), lr=4e-3, betas=(0.5, 0.999))

history = []
for _ in range(300):
    real = picture + 0.2 * torch.randn(batch_size, 1, 4, 4, device=device)
    fake = generator(torch.randn(batch_size, latent, 1, 1, device=device))
    labels = torch.full((batch_size, 1), 1.0, device=device)

    discriminator.zero_grad()
    criterion(discriminator(real), labels).backward()
    criterion(discriminator(fake.detach()), labels.fill_(0)).backward()
    judge.step()

    generator.zero_grad()
    criterion(discriminator(fake), labels.fill_(1)).backward()
    forger.step()
    history.append((fake.mean(dim=0) - picture).abs().mean().item())

# How far the average drawing is from the picture.
before, after = history[0], sum(history[-20:]) / 20
