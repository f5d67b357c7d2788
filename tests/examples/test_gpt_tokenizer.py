"""The GPT example's published vocabularies, with whichever `tokenizers` is installed."""

import json

import pytest
from gpt_sources import Subwords

pytest.importorskip("tokenizers", reason="needs the 'pretrained' extra")


def test_subwords_go_there_and_back():
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    # Byte-level vocabularies spell the 68 unprintable bytes with the letters from U+0100 on.
    letters = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    vocabulary = {token: at for at, token in enumerate([*letters, "to"])}
    model = {"type": "BPE", "vocab": vocabulary, "merges": ["t o"]}
    definition = {"model": model, "pre_tokenizer": byte_level, "decoder": byte_level}
    subwords = Subwords(json.dumps({"version": "1.0", "added_tokens": []} | definition))
    tokens = subwords.encode("to b")
    assert tokens == [vocabulary[x] for x in ("to", "\u0120", "b")]
    assert subwords.decode(tokens) == "to b"
