"""Print the likeliest classes of images."""

import argparse
import sys
from pathlib import Path

from resnet_images import normalized, read_images
from resnet_model import PUBLISHED, load_model

import cldiff


def main() -> None:
    """Read the command line, load the model and classify."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="+")
    parser.add_argument("--model", default=PUBLISHED, help="a file or a name; default: %(default)s")
    parser.add_argument("--size", type=int, default=224, help="in pixels; default: %(default)s")
    options = parser.parse_args()
    try:
        pixels = read_images(options.images, options.size)
        model, classes = load_model(options.model)
    except ImportError as error:
        sys.exit(f"error: {error}; run `pip install 'cldiff[pretrained]'`")
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    for path, image in zip(options.images, pixels.split(1), strict=True):
        with cldiff.no_grad():
            chances = model(normalized(image))[0].softmax(0).tolist()
        best = sorted(zip(chances, classes, strict=True), reverse=True)[:3]
        print(f"{path}:", ", ".join(f"{name} {chance:.1%}" for chance, name in best))


if __name__ == "__main__":
    main()
