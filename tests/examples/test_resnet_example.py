import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from resnet_images import find_images, read_image

FOLDER = Path(__file__).parents[2] / "examples" / "resnet"


def test_finds_the_images_of_each_class_and_nothing_else(tmp_path):
    wanted = ["cats/1.JPG", "cats/more/2.png", "dogs/3.webp"]
    for name in [*wanted, "cats/._1.JPG", "dogs/Thumbs.db", ".trash/4.png", "notes/a.pdf", "5.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    paths = [tmp_path / name for name in wanted]
    assert find_images(tmp_path) == {"cats": paths[:2], "dogs": paths[2:]}
    with pytest.raises(ValueError, match="a subfolder of images for each class"):
        find_images(tmp_path / "dogs")
    with pytest.raises(ValueError, match=r"1\.JPG: cannot identify"):
        read_image(paths[0], 8)


@pytest.mark.parametrize(
    ("mode", "color"), [("L", 100), ("RGBA", (100, 100, 100, 255)), ("I;16", 100 * 257)]
)
def test_any_kind_of_pixel_becomes_three_bytes(tmp_path, mode, color):
    Image.new(mode, (30, 20), color).save(tmp_path / "gray.png")
    assert read_image(tmp_path / "gray.png", 8).tolist() == np.full((8, 8, 3), 100).tolist()


def test_a_photograph_is_turned_upright(tmp_path):
    image, tags = Image.new("L", (20, 20)), Image.Exif()
    image.paste(255, (0, 0, 10, 20))
    tags[0x0112] = 6  # the left edge is the top
    image.save(tmp_path / "turned.png", exif=tags)
    assert read_image(tmp_path / "turned.png", 8)[[0, -1], :, 0].tolist() == [[255] * 8, [0] * 8]


@pytest.mark.slow
def test_the_published_model_learns_two_new_classes(tmp_path):
    pytest.importorskip("huggingface_hub", reason="needs the 'pretrained' extra")
    random = np.random.default_rng(0)
    for name, axis in (("across", 0), ("down", 1)):
        (tmp_path / name).mkdir()
        for number in range(20):
            phases = np.indices((64, 64))[axis] * random.uniform(0.3, 0.9) + random.uniform(0, 6)
            stripes = (1 + np.sin(phases))[..., None] * random.uniform(40, 127, 3)
            Image.fromarray(stripes.astype(np.uint8)).save(tmp_path / name / f"{number}.png")

    def run(script, *arguments):
        python = [sys.executable, "-Werror:cldiff.compile runs"]
        command = [*python, FOLDER / script, *arguments, "--size", "64"]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    assert "8 of 8 unseen right" in run("fine_tune.py", ".", "--batch-size", "8").splitlines()[-2]
    assert ": down " in run("classify.py", "down/0.png", "--model", "resnet.safetensors")
