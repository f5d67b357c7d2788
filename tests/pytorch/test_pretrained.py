"""Files and published models, beside PyTorch. The slow tests download the models."""

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")
GPT2 = "distilbert/distilgpt2"


@pytest.fixture
def peers():
    pytest.importorskip("huggingface_hub", reason="needs the 'pretrained' extra")
    from benchmarks import pretrained_peers

    return pretrained_peers


def test_state_dicts_cross_in_both_directions(tmp_path):
    from safetensors.torch import load_file, save_file

    ours, theirs = (
        nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3)) for nn in (cldiff.nn, torch.nn)
    )
    cldiff.save(ours.state_dict(), tmp_path / "ours")
    theirs.load_state_dict(load_file(tmp_path / "ours"))
    assert theirs[0].weight.tolist() == ours[0].weight.tolist()
    for dtype in (torch.float16, torch.bfloat16):
        save_file(theirs.to(dtype).state_dict(), tmp_path / "theirs")
        ours.load_state_dict(cldiff.load(tmp_path / "theirs"))
        assert ours[0].weight.tolist() == theirs[0].weight.tolist()


@pytest.mark.slow
def test_distilgpt2_agrees_with_transformers(peers):
    pytest.importorskip("transformers")
    from gpt_model import Writer
    from gpt_sources import load_model

    (ours, vocabulary), theirs = load_model(GPT2), peers.gpt2(GPT2)
    prompt = vocabulary.encode("The history of the steam engine begins with")
    with cldiff.no_grad(), torch.no_grad():
        logits = ours.eval()(cldiff.tensor([prompt])).numpy()
        np.testing.assert_allclose(logits, theirs(torch.tensor([prompt])).logits, rtol=0, atol=1e-3)
    expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)
    assert prompt + list(Writer(ours, 64).write(prompt, 40)) == expected[0].tolist()


@pytest.mark.slow
def test_resnet18_agrees_with_pytorch(peers):
    from resnet_model import PUBLISHED, load_model

    images = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    with cldiff.no_grad():
        logits = load_model()[0](cldiff.tensor(images)).numpy()
    expected = peers.resnet18(PUBLISHED)(torch.tensor(images))
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
