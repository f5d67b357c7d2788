"""Save a run after an epoch, and go on from there as if it had never stopped."""

import argparse
import sys

import cldiff
from cldiff import nn, optim

# These decide the course of a run. The number of epochs sets how fast the learning rate falls.
SETTINGS = ("model", "epochs", "batch_size", "lr", "seed")


def save_checkpoint(
    options: argparse.Namespace,
    model: nn.Module,
    optimizer: optim.Optimizer,
    epoch: int,
    losses: list[float],
) -> None:
    """Write everything that the following epochs depend on."""
    checkpoint = {
        "settings": {name: getattr(options, name) for name in SETTINGS},
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "random": cldiff.get_rng_state(),
        "epoch": epoch,
        "losses": losses,
    }
    cldiff.save(checkpoint, options.checkpoint)


def resume(
    options: argparse.Namespace, model: nn.Module, optimizer: optim.Optimizer
) -> tuple[int, list[float]]:
    """Restore a run, and return its number of finished epochs and its losses."""
    try:
        checkpoint = cldiff.load(options.checkpoint)
        for name in SETTINGS:
            if (saved := checkpoint["settings"][name]) != getattr(options, name):
                flag = "--" + name.replace("_", "-")
                sys.exit(f"error: {options.checkpoint} is of a run with {flag} {saved}")
        model.load_state_dict(checkpoint["model"])
        optimizer.load_state_dict(checkpoint["optimizer"])
        cldiff.set_rng_state(checkpoint["random"])
        print(f"resuming after epoch {checkpoint['epoch']}")
        return checkpoint["epoch"], checkpoint["losses"]
    except (KeyError, TypeError):
        sys.exit(f"error: {options.checkpoint} is not a checkpoint of this example")
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
