"""Images of a half type give what float32 gives for the same values, rounded."""

import io

import numpy as np
import pytest

import cldiff
from cldiff.testing import assert_close
from cldiff.vision import utils
from cldiff.vision.transforms import functional as F

halves = pytest.mark.parametrize("dtype", [cldiff.float16, cldiff.bfloat16], ids=str)
LEVELS = np.linspace(0, 255, 3 * 5 * 6).astype(np.uint8).reshape(3, 5, 6)
CHANGES = {
    "contrast": lambda x: F.adjust_contrast(x, 1.5),
    "hue": lambda x: F.adjust_hue(x, 0.2),
    "gamma": lambda x: F.adjust_gamma(x, 2),
    "sharpness": lambda x: F.adjust_sharpness(x, 2),
    "blur": lambda x: F.gaussian_blur(x, 3),
    "gray": F.rgb_to_grayscale,
    "invert": F.invert,
    "solarize": lambda x: F.solarize(x, 0.5),
    "autocontrast": F.autocontrast,
    "posterize": lambda x: F.posterize(x, 3),
    "resize": lambda x: F.resize(x, 8),
    "rotate": lambda x: F.rotate(x, 30),
    "pad": lambda x: F.pad(x, 1, 0.5),
    "normalize": lambda x: F.normalize(x, [0.5], [0.25]),
    "grid": lambda x: utils.make_grid([x, x], normalize=True, value_range=(0, 3)),
}


@halves
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_keeps_the_type(name, dtype):
    image = F.convert_image_dtype(cldiff.tensor(LEVELS), dtype)
    assert_close(CHANGES[name](image), CHANGES[name](image.float()).to(dtype), rtol=0, atol=0)


@halves
def test_white_stays_white(dtype):
    image = F.convert_image_dtype(cldiff.tensor(LEVELS), dtype)
    for integers in (cldiff.uint8, cldiff.int8, cldiff.int16):
        white = F.convert_image_dtype(image, integers)[-1:, -1:, -1:]
        assert white.item() == integers.highest
        assert F.convert_image_dtype(white, dtype).item() == 1
    assert F.to_pil_image(image) == F.to_pil_image(image.float())
    files = [io.BytesIO(), io.BytesIO()]
    for x, file in zip((image, image.float()), files, strict=True):
        utils.save_image(x, file, "png")
    assert files[0].getvalue() == files[1].getvalue()
