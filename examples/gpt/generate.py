"""Continue a prompt with a GPT."""

import argparse
import sys

from gpt_model import GPT, Writer
from gpt_sources import Vocabulary, load_model

import cldiff


def print_sample(
    model: GPT, vocabulary: Vocabulary, prompt: list[int], count: int, temperature: float
) -> None:
    """Print a prompt, and its continuation as that is written."""
    sys.stdout.reconfigure(errors="replace")
    # Few different windows mean few different kernels.
    writer = Writer(model, 1 << (len(prompt) + count - 1).bit_length(), temperature)
    print(vocabulary.decode(prompt), end="", flush=True)
    waiting: list[int] = []
    for token in writer.write(prompt, count):
        waiting.append(token)
        text = vocabulary.decode(waiting)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # else half a character so far
            print(text, end="", flush=True)
            waiting.clear()
    print(vocabulary.decode(waiting))


def main() -> None:
    """Read the command line, load the model and write."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("prompt")
    add("--model", default="distilbert/distilgpt2", help="a saved file, a folder or a name")
    add("--tokens", type=int, default=50, help="default: %(default)s")
    add("--temperature", type=float, default=0.8, help="0 is greedy; default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    options = parser.parse_args()
    if not (options.prompt and options.tokens >= 0 and options.temperature >= 0):
        parser.error("the prompt must not be empty, nor --tokens or --temperature negative")
    try:
        model, vocabulary = load_model(options.model)
        prompt = vocabulary.encode(options.prompt)
    except ImportError as error:
        sys.exit(f"error: {error}; run `pip install 'cldiff[pretrained]'`")
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    cldiff.manual_seed(options.seed)
    print_sample(model, vocabulary, prompt, options.tokens, options.temperature)


if __name__ == "__main__":
    main()
