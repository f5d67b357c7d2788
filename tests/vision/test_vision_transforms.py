import io
import pickle

import numpy as np
import pytest
from PIL import Image

import cldiff
from cldiff.vision import transforms as T
from cldiff.vision import utils
from cldiff.vision.transforms import functional as F
from cldiff.vision.transforms import v2

NOISE = np.random.default_rng(0).integers(30, 220, size=(5, 7, 3), dtype=np.uint8)
PICTURE = Image.fromarray(NOISE).resize((21, 15), Image.Resampling.BILINEAR)
GRID = [[1, 2, 3], [4, 5, 6]]

RANDOM = [
    T.RandomCrop(18, 1, pad_if_needed=True, padding_mode="reflect"),
    T.RandomResizedCrop(8),
    T.RandomHorizontalFlip(),
    T.RandomVerticalFlip(),
    T.RandomRotation(40, fill=9),
    T.RandomAffine(20, (0.2, 0.1), (0.8, 1.2), 10),
    T.RandomPerspective(interpolation=Image.Resampling.NEAREST),
    T.ColorJitter(0.3, 0.3, 0.3, 0.1),
    T.GaussianBlur(3),
    T.RandomGrayscale(0.5),
    T.RandomChoice([T.RandomInvert(1), T.RandomPosterize(2, 1), T.RandomSolarize(99, 1)]),
    T.RandomApply([T.RandomAutocontrast(1), T.RandomAdjustSharpness(2, 1)]),
    T.RandomOrder([T.RandomEqualize(1), T.Pad(1)]),
    T.RandAugment(1),
    T.TrivialAugmentWide(),
    T.AutoAugment(T.AutoAugmentPolicy.SVHN),
]


@pytest.mark.parametrize("transform", RANDOM, ids=lambda x: type(x).__name__)
def test_a_random_transform_follows_the_seed_and_treats_tensors_as_images(transform):
    def results(image):
        cldiff.manual_seed(0)
        twin = pickle.loads(pickle.dumps(transform))
        return np.stack([F.to_image(twin(image)).numpy() for _ in range(30)]).astype(int)

    of_images, of_tensors = results(PICTURE), results(F.pil_to_tensor(PICTURE))
    assert len(np.unique(of_images, axis=0)) > 1
    assert np.mean(abs(of_images - of_tensors) > 6) < 0.01


@pytest.mark.parametrize("kind", [Image.fromarray, lambda x: cldiff.tensor(x[None])])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (F.hflip, [[3, 2, 1], [6, 5, 4]]),
        (lambda x: F.rotate(x, 90, expand=True), [[3, 6], [2, 5], [1, 4]]),
        (lambda x: F.affine(x, 0, (1, 0), 1, 0, fill=9), [[9, 1, 2], [9, 4, 5]]),
        (lambda x: F.crop(x, 1, -1, 2, 3), [[0, 4, 5], [0, 0, 0]]),
        (T.CenterCrop((2, 1)), [[2], [5]]),
        (T.Pad((1, 0), padding_mode="reflect"), [[2, 1, 2, 3, 2], [5, 4, 5, 6, 5]]),
        (T.Pad((0, -1, 1, 0), 7), [[4, 5, 6, 7]]),
        (T.Resize(4, T.InterpolationMode.NEAREST), np.kron(GRID, np.ones((2, 2))).tolist()),
        (lambda x: F.adjust_brightness(x, 60), [[60, 120, 180], [240, 255, 255]]),
    ],
)
def test_values(kind, change, expected):
    assert F.to_image(change(kind(np.uint8(GRID)))).tolist() == [expected]


def test_both_ways_to_floats_agree_and_launch_nothing():
    last = T.Normalize((0.5, 0.4, 0.3), (0.2,))
    old = T.Compose([T.ToTensor(), last])
    new = v2.Compose([v2.ToImage(), v2.ToDtype(cldiff.float32, scale=True), last])
    expected = (NOISE.transpose(2, 0, 1) / 255 - np.reshape((0.5, 0.4, 0.3), (3, 1, 1))) / 0.2
    for result in (old(NOISE), new(Image.fromarray(NOISE))):
        assert result._storage.value.op.name == "HOST"
        np.testing.assert_allclose(result, expected, atol=1e-6)
    assert T.ToPILImage()(T.PILToTensor()(PICTURE)) == PICTURE


def test_the_images_of_a_sample_change_alike_and_labels_stay():
    label = cldiff.tensor([[1, 2]])
    crop = v2.Compose([v2.RandomCrop(4), v2.RandomHorizontalFlip(1)])
    first, rest = crop(PICTURE, {"other": PICTURE.copy(), "label": label})
    assert first == rest["other"] != PICTURE
    assert rest["label"] is label


def test_erasing_fills_one_rectangle():
    erased = T.RandomErasing(1, (0.25, 0.25), (1, 1), 3)(cldiff.tensor(np.zeros((2, 8, 8), "f4")))
    assert np.unique(erased, return_counts=True)[1].tolist() == [96, 32]


def test_gradients_pass_or_are_refused():
    image = cldiff.ones(1, 2, 2, requires_grad=True)
    F.normalize(F.hflip(F.pad(image, 1))[..., :2], (0,), (0.5,)).sum().backward()
    assert image.grad.tolist() == [[[0, 2], [0, 2]]]
    with pytest.raises(RuntimeError, match="rotate: has no gradient"):
        F.rotate(image, 10)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: T.Normalize((0,), (1,))(PICTURE), "ToTensor first"),
        (lambda: T.Normalize((0, 0, 0), (1,))(cldiff.zeros(1, 2, 2)), "3 means"),
        (lambda: T.RandomCrop(99)(PICTURE), "larger than the image"),
        (lambda: T.Resize(3)(NOISE), "not ndarray"),
        (lambda: T.ColorJitter(hue=0.6), "hue must"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=cause):
        call()


def test_a_grid_is_laid_out_and_saved():
    images, file = cldiff.tensor([-1.0, 0.0, 1.0]).view(3, 1, 1, 1), io.BytesIO()
    utils.save_image(images, file, "png", nrow=2, padding=1, normalize=True, pad_value=0.2)
    saved = np.asarray(Image.open(file))
    assert saved.shape == (5, 5, 3)
    assert saved[1::2, :, 0].tolist() == [[51, 0, 51, 128, 51], [51, 255, 51, 51, 51]]


@pytest.mark.parametrize("kind", [v2.MixUp, v2.CutMix])
def test_mixed_labels_are_the_shares_of_the_images(kind):
    cldiff.manual_seed(0)
    images = cldiff.tensor([0.0, 1.0]).view(2, 1, 1, 1).repeat(1, 1, 8, 8)
    mixed, labels = kind(alpha=50, num_classes=2)(images, cldiff.tensor([0, 1]))
    shares = labels.numpy()[:, 1]
    assert 0 < shares[0] < 1
    np.testing.assert_allclose(mixed.numpy().mean((1, 2, 3)), shares, rtol=1e-6)
    with pytest.raises(ValueError, match="need num_classes"):
        kind()(images, cldiff.tensor([0, 1]))
