"""Train a classifier of handwritten digits on MNIST."""

import argparse
import math
import os
import sys
from pathlib import Path

from mnist_checkpoint import resume, save_checkpoint
from mnist_data import DataError, Digits, load_digits
from mnist_picture import save_picture
from tqdm import tqdm

import cldiff
from cldiff import distributed as dist
from cldiff import nn, optim
from cldiff.nn import functional as F

UNDER_MPI = any(name in os.environ for name in ("PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK"))


def mlp() -> nn.Module:
    """Build a fully connected network."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(784, 256),
        nn.ReLU(),
        nn.Linear(256, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


def cnn() -> nn.Module:
    """Build a convolutional network."""
    return nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(1600, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )


MODELS = {"mlp": mlp, "cnn": cnn}


def to_device(digits: Digits) -> tuple[cldiff.Tensor, cldiff.Tensor]:
    """Return the images, scaled to about zero mean and unit variance, and their labels."""
    pixels = cldiff.tensor(digits.images).float().unsqueeze(1)
    return (pixels / 255 - 0.13) / 0.31, cldiff.tensor(digits.labels)


@cldiff.no_grad()
def predict(model: nn.Module, images: cldiff.Tensor) -> list[int]:
    """Return the likeliest digit of each image."""
    return [digit for batch in images.split(500) for digit in model(batch).argmax(1).tolist()]


def train(training: Digits, test: Digits, options: argparse.Namespace) -> None:
    """Train a model, print its accuracy after each epoch, and save a picture of the run."""
    cldiff.manual_seed(options.seed)
    images, labels = to_device(training)
    test_images, _ = to_device(test)
    model = MODELS[options.model]()
    optimizer = optim.Adam(model.parameters(), lr=options.lr)
    done, losses = resume(options, model, optimizer) if options.resume else (0, [])
    rank, processes = (dist.get_rank(), dist.get_world_size()) if UNDER_MPI else (0, 1)
    replica = nn.parallel.DistributedDataParallel(model) if UNDER_MPI else model

    @cldiff.compile
    def step(batch: cldiff.Tensor) -> cldiff.Tensor:
        share = batch[rank::processes]
        optimizer.zero_grad()
        total = F.cross_entropy(replica(images[share]), labels[share], reduction="sum")
        loss = total / (len(batch) / processes)  # right even if the shares are uneven
        loss.backward()
        optimizer.step()
        return loss

    steps = options.epochs * math.ceil(len(images) / options.batch_size)
    for epoch in range(done + 1, options.epochs + 1):
        batches = cldiff.randperm(len(images)).split(options.batch_size)
        recent = []  # read only at the end, since a read waits for the device
        for batch in tqdm(batches, f"epoch {epoch}/{options.epochs}", unit="step", disable=rank):
            optimizer.param_groups[0]["lr"] = options.lr * (1 - (len(losses) + len(recent)) / steps)
            recent.append(step(batch).detach())
        means = cldiff.tensor([loss.item() for loss in recent])
        if UNDER_MPI:
            dist.all_reduce(means, dist.ReduceOp.AVG)
        losses += means.tolist()
        if rank == 0:
            if options.checkpoint:
                save_checkpoint(options, model, optimizer, epoch, losses)
            print(f"test accuracy {(test.labels == predict(model, test_images)).mean():.2%}")
            sys.stdout.flush()

    if rank == 0:
        save_picture(options.picture, losses, test, predict(model, test_images))
        print(f"saved {options.picture}")


def parse_options() -> argparse.Namespace:
    """Read and check the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", choices=MODELS, default="cnn", help="default: %(default)s")
    add("--epochs", type=int, default=3, help="default: %(default)s")
    add("--batch-size", type=int, default=128, help="default: %(default)s")
    add("--lr", type=float, default=3e-3, help="falls linearly to zero; default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--device", help="cpu, gpu or gpu:1; default: the best GPU, else the CPU")
    add("--data", type=Path, metavar="DIR", help="the IDX files or mnist.npz; default: download")
    add("--offline", action="store_true", help="never download")
    add("--picture", type=Path, default="mnist.png", metavar="FILE", help="default: %(default)s")
    add("--checkpoint", type=Path, metavar="FILE", help="save the run here after each epoch")
    add("--resume", action="store_true", help="go on from --checkpoint")
    options = parser.parse_args()
    if not all(value > 0 for value in (options.epochs, options.batch_size, options.lr)):
        parser.error("--epochs, --batch-size and --lr must be positive")
    for name, path in (("--picture", options.picture), ("--checkpoint", options.checkpoint)):
        if path and not path.parent.is_dir():
            parser.error(f"{name}: there is no folder {path.parent}")
        if path and path.is_dir():
            parser.error(f"{name}: {path} is a folder")
    if options.resume and not options.checkpoint:
        parser.error("--resume needs --checkpoint")
    if options.checkpoint and options.checkpoint.exists() and not options.resume:
        parser.error(f"{options.checkpoint} exists; add --resume to go on from it, or remove it")
    return options


def main() -> None:
    """Choose the device, load the digits and train."""
    options = parse_options()
    try:
        if UNDER_MPI:
            dist.init_process_group()
        if options.device:
            cldiff.set_default_device(options.device)
        print(f"device: {cldiff.zeros(1).device.name}")
        training, test = load_digits(options.data, offline=options.offline)
    except (DataError, cldiff.errors.OpenCLError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"digits: {len(training.labels):,} to train on, {len(test.labels):,} to test")
    train(training, test, options)


if __name__ == "__main__":
    main()
