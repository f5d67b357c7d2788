"""Train a GPT on a text file, from nothing or from a given model, and sample from it."""

import argparse
import sys
from pathlib import Path

from generate import print_sample
from gpt_model import GPT, Config
from gpt_sources import Characters, Vocabulary, load_model, read_text, save_model

import cldiff
from cldiff import Tensor, nn, optim
from cldiff.nn import functional as F

FROM_NOTHING = {"steps": 2000, "batch_size": 16, "lr": 3e-3}
FINE_TUNING = {"steps": 100, "batch_size": 4, "lr": 1e-4}
REPORTS = 10
VALIDATION_BATCHES = 4
# The type that autocast is given, if it is on.
PRECISIONS = {"float32": None, "tf32": None, "bfloat16": cldiff.bfloat16, "float16": cldiff.float16}


def train(model: GPT, tokens: list[int], options: argparse.Namespace) -> None:
    """Train on the first nine tenths of the tokens, and report the loss on the rest."""
    data, length = cldiff.tensor(tokens), options.context
    boundary = len(tokens) - max(len(tokens) // 10, length + 1)
    held_out = cldiff.randint(
        boundary, len(tokens) - length, (VALIDATION_BATCHES, options.batch_size)
    )
    matrices = [parameter for parameter in model.parameters() if parameter.ndim == 2]
    vectors = [parameter for parameter in model.parameters() if parameter.ndim < 2]
    groups = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = optim.AdamW(groups, options.lr, betas=(0.9, 0.99), weight_decay=0.1)
    warm_up = 1 + options.steps // 20
    schedule = optim.lr_scheduler.LambdaLR(
        optimizer, lambda done: min((done + 1) / warm_up, 1 - done / options.steps)
    )
    device, dtype = data.device.type, PRECISIONS[options.precision]
    autocast = cldiff.autocast(device, dtype, enabled=dtype is not None)
    scaler = cldiff.GradScaler(device, enabled=dtype is cldiff.float16)

    @autocast
    def loss_at(starts: Tensor) -> Tensor:
        places = starts[:, None] + cldiff.arange(length)
        return F.cross_entropy(model(data[places]).flatten(0, 1), data[places + 1].flatten())

    @cldiff.compile
    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_at(cldiff.randint(boundary - length, (options.batch_size,)))
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return loss

    for done in range(1, options.steps + 1):
        loss = step()
        schedule.step()
        if done == options.steps or done % -(-options.steps // REPORTS) == 0:
            model.eval()
            with cldiff.no_grad():
                unseen = sum(loss_at(starts).item() for starts in held_out) / len(held_out)
            model.train()
            print(f"step {done}: loss {loss.item():.3f}, on unseen text {unseen:.3f}", flush=True)


def parse_options() -> argparse.Namespace:
    """Read and check the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path)
    add("--encoding", help="default: UTF-8")
    add("--model", help="fine-tune a saved file, a folder or a name such as distilbert/distilgpt2")
    add("--save", type=Path, default="gpt.safetensors", metavar="FILE", help="default: %(default)s")
    for name, default in FROM_NOTHING.items():
        explanation = f"default: {default}, or {FINE_TUNING[name]} with --model"
        add(f"--{name.replace('_', '-')}", type=type(default), help=explanation)
    add("--context", type=int, default=64, help="tokens in a sequence; default: %(default)s")
    add("--layers", type=int, help="of a new model; default: 4")
    add("--heads", type=int, help="of a new model, each 32 wide; default: 4")
    add("--tokens", type=int, default=200, help="to sample at the end; default: %(default)s")
    add("--precision", choices=PRECISIONS, default="float32", help="default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    given = parser.parse_args()
    if given.model and (given.layers or given.heads):
        parser.error("--layers and --heads are for a new model, not with --model")
    parser.set_defaults(layers=4, heads=4, **(FINE_TUNING if given.model else FROM_NOTHING))
    options = parser.parse_args()
    for name in (*FROM_NOTHING, "context", "layers", "heads"):
        if not getattr(options, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    if options.save.is_dir() or not options.save.parent.is_dir():
        parser.error(f"--save: {options.save} is not a file's name in a folder that exists")
    return options


def prepare(options: argparse.Namespace) -> tuple[GPT, Vocabulary, list[int]]:
    """Return the model to train, its vocabulary, and the text's tokens."""
    text = read_text(options.text, options.encoding)
    if options.model:
        model, vocabulary = load_model(options.model)
        if options.context > model.config.context:
            raise ValueError(f"--context can be at most {model.config.context} for this model")
    else:
        vocabulary = Characters("".join(sorted(set(text))))
        sizes = (options.context, 32 * options.heads, options.heads, options.layers)
        model = GPT(Config(len(vocabulary.definition), *sizes))
    tokens = vocabulary.encode(text)
    if len(tokens) < (needed := 2 * (options.context + 1)):
        raise ValueError(
            f"{options.text} has {len(tokens)} tokens, but --context {options.context} "
            f"needs at least {needed}"
        )
    return model, vocabulary, tokens


def main() -> None:
    """Train, save and sample."""
    options = parse_options()
    cldiff.manual_seed(options.seed)
    if options.precision == "tf32":
        cldiff.set_float32_matmul_precision("high")
    try:
        model, vocabulary, tokens = prepare(options)
    except ImportError as error:
        sys.exit(f"error: {error}; run `pip install 'cldiff[pretrained]'`")
    except (LookupError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"text: {len(tokens):,} tokens, {len(set(tokens)):,} different")
    print(f"model: {sum(parameter.numel() for parameter in model.parameters()):,} parameters")
    train(model, tokens, options)
    save_model(model, vocabulary, options.save)
    print(f"saved {options.save}\n")
    print_sample(model, vocabulary, tokens[:1], options.tokens, temperature=0.8)


if __name__ == "__main__":
    main()
