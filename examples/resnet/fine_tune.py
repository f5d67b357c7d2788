"""Fine-tune a pretrained ResNet-18 on a folder that has a subfolder of images for each class."""

import argparse
import math
import sys
from pathlib import Path

from resnet_images import find_images, normalized, read_images
from resnet_model import PUBLISHED, load_model

import cldiff
from cldiff import Tensor, nn, optim
from cldiff.nn import functional as F

HELD_OUT_EVERY = 5
# The new last layer starts from nothing, so it must move faster than the others.
HEAD_SPEED_UP = 30
# The type that autocast is given, if it is on.
PRECISIONS = {"float32": None, "tf32": None, "bfloat16": cldiff.bfloat16, "float16": cldiff.float16}


def fine_tune(
    model: nn.Module, pixels: Tensor, labels: Tensor, options: argparse.Namespace
) -> None:
    """Train on four images in five, and print the accuracy on the others after each epoch."""
    held_out = cldiff.tensor(range(HELD_OUT_EVERY - 1, len(labels), HELD_OUT_EVERY))
    training = cldiff.tensor([n for n in range(len(labels)) if (n + 1) % HELD_OUT_EVERY])
    batch_size = min(options.batch_size, len(training))
    batches = math.ceil(len(training) / batch_size)
    body = [value for name, value in model.named_parameters() if not name.startswith("fc.")]
    head = {"params": model.fc.parameters(), "lr": HEAD_SPEED_UP * options.lr}
    optimizer = optim.AdamW([{"params": body}, head], options.lr)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * batches)
    model.eval()  # A few small batches would spoil batch norm's published statistics.
    device, dtype = pixels.device.type, PRECISIONS[options.precision]
    autocast = cldiff.autocast(device, dtype, enabled=dtype is not None)
    scaler = cldiff.GradScaler(device, enabled=dtype is cldiff.float16)

    @cldiff.compile
    def step(batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        with autocast:
            loss = F.cross_entropy(model(normalized(pixels[batch])), labels[batch])
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    for epoch in range(1, options.epochs + 1):
        # The last batch is filled up from the first, so that all have one shape.
        order = training[cldiff.randperm(len(training))].repeat(2)[: batches * batch_size]
        losses = []
        for batch in order.split(batch_size):
            losses.append(step(batch).detach())
            schedule.step()
        with cldiff.no_grad(), autocast:
            right = sum(
                (model(normalized(pixels[batch])).argmax(1) == labels[batch]).sum().item()
                for batch in held_out.split(batch_size)
            )
        loss = sum(loss.item() for loss in losses) / batches
        print(
            f"epoch {epoch}: loss {loss:.3f}, {right} of {len(held_out)} unseen right", flush=True
        )


def parse_options() -> argparse.Namespace:
    """Read and check the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("--model", default=PUBLISHED, help="a file or a name; default: %(default)s")
    add("--save", type=Path, default="resnet.safetensors", help="default: %(default)s")
    add("--epochs", type=int, default=3, help="default: %(default)s")
    add("--batch-size", type=int, default=16, help="default: %(default)s")
    add("--lr", type=float, default=1e-4, help="default: %(default)s")
    add("--size", type=int, default=224, help="in pixels; default: %(default)s")
    add("--precision", choices=PRECISIONS, default="float32", help="default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    if not all(x > 0 for x in (options.epochs, options.batch_size, options.lr, options.size)):
        parser.error("--epochs, --batch-size, --lr and --size must be positive")
    if options.save.is_dir() or not options.save.parent.is_dir():
        parser.error(f"--save: {options.save} is not a file's name in a folder that exists")
    return options


def main() -> None:
    """Load the images and the model, train and save."""
    options = parse_options()
    cldiff.manual_seed(options.seed)
    if options.precision == "tf32":
        cldiff.set_float32_matmul_precision("high")
    try:
        classes = find_images(options.folder)
        labels = [label for label, paths in enumerate(classes.values()) for _ in paths]
        if len(labels) < HELD_OUT_EVERY:
            raise ValueError(f"{options.folder} needs at least {HELD_OUT_EVERY} images")
        pixels = read_images([path for paths in classes.values() for path in paths], options.size)
        model, _ = load_model(options.model)
    except ImportError as error:
        sys.exit(f"error: {error}; run `pip install 'cldiff[pretrained]'`")
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"{len(labels):,} images of {len(classes):,} classes")
    model.fc = nn.Linear(model.fc.in_features, len(classes))
    fine_tune(model, pixels, cldiff.tensor(labels), options)
    cldiff.save({"weights": model.state_dict(), "classes": list(classes)}, options.save)
    print(f"saved {options.save}")


if __name__ == "__main__":
    main()
