"""Where a model and its vocabulary come from: a text, a saved run, or a published GPT-2."""

import json
from collections.abc import Sequence
from pathlib import Path

from gpt_model import GPT, Config

import cldiff


class Characters:
    """A vocabulary with one token for each character."""

    def __init__(self, definition: str) -> None:
        self.definition = definition
        self._numbers = {character: number for number, character in enumerate(definition)}

    def encode(self, text: str) -> list[int]:
        """Return the tokens of a text."""
        if unknown := set(text) - self._numbers.keys():
            raise ValueError(f"the model has never seen the character {min(unknown)!r}")
        return [self._numbers[character] for character in text]

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of some tokens."""
        return "".join(self.definition[token] for token in tokens)


class Subwords:
    """A published vocabulary, from the text of its tokenizer.json."""

    def __init__(self, definition: str) -> None:
        from tokenizers import Tokenizer

        self.definition = definition
        tokenizer = Tokenizer.from_str(definition)
        # From tokenizers 1.0 on, only a compiled one encodes.
        self._tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def encode(self, text: str) -> list[int]:
        """Return the tokens of a text."""
        return self._tokenizer.encode(text).ids

    def decode(self, tokens: Sequence[int]) -> str:
        """Return the text of some tokens."""
        return self._tokenizer.decode(tokens, skip_special_tokens=False)


Vocabulary = Characters | Subwords


def read_text(path: Path, encoding: str | None = None) -> str:
    """Read a text file, without its byte-order mark and with plain line ends."""
    advice = "name its encoding with --encoding, such as cp1252 or utf-16"
    try:
        text = path.read_text(encoding or "utf-8")
    except UnicodeError as error:
        raise ValueError(f"{path}: {error}; {advice}") from None
    if "\0" in text:
        raise ValueError(f"{path} holds zero bytes; if it is text, {advice}")
    return text.removeprefix("\N{BYTE ORDER MARK}")


def save_model(model: GPT, vocabulary: Vocabulary, path: Path) -> None:
    """Write one file that `load_model` needs nothing beside."""
    kind = "characters" if isinstance(vocabulary, Characters) else "subwords"
    contents = {"config": model.config._asdict(), "weights": model.state_dict()}
    cldiff.save(contents | {kind: vocabulary.definition}, path)


def load_model(source: str) -> tuple[GPT, Vocabulary]:
    """Load a file that train.py saved, or a GPT-2 from a folder or by its Hugging Face name."""
    if source.endswith(".safetensors") or Path(source).is_file():
        saved = cldiff.load(source)
        if not isinstance(saved, dict) or not {"config", "weights"} <= saved.keys():
            raise ValueError(f"{source} was not saved by train.py; for a GPT-2, name its folder")
        model = GPT(Config(**saved["config"]))
        model.load_state_dict(saved["weights"])
        if "characters" in saved:
            return model, Characters(saved["characters"])
        return model, Subwords(saved["subwords"])
    model = load_published(source)
    return model, Subwords(fetch(source, "tokenizer.json").read_text("utf-8"))


def load_published(source: str) -> GPT:
    """Build a GPT-2 from its config.json and model.safetensors."""
    published = json.loads(fetch(source, "config.json").read_bytes())
    fixed = {"model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5}
    fixed |= {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
    for key, supported in fixed.items():
        if published.get(key, supported) != supported:
            raise ValueError(
                f"{source} has {key} {published[key]!r}; only {supported!r} works here"
            )
    keys = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer", "resid_pdrop")
    model = GPT(Config(*(published[key] for key in keys)))
    weights = {}
    for name, tensor in cldiff.load(fetch(source, "model.safetensors")).items():
        if not name.endswith((".attn.bias", ".attn.masked_bias")):  # the causal mask
            # The published linear layers are stored inputs first.
            is_linear = ".c_" in name and name.endswith("weight")
            weights[name.removeprefix("transformer.")] = tensor.T if is_linear else tensor
    model.load_state_dict(weights)
    return model


def fetch(source: str, name: str) -> Path:
    """Return a published model's file, downloading it unless `source` is a folder."""
    if Path(source).is_dir():
        return Path(source, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(source, name))
