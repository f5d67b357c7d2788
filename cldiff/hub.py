"""Downloading published weights, into the folder where PyTorch keeps them."""

from __future__ import annotations

import hashlib
import os
import re
import urllib.parse
from pathlib import Path
from typing import Any

from cldiff import checkpoints, paths
from cldiff.checkpoints.placing import MapLocation
from cldiff.downloads import download

__all__ = ["download_url_to_file", "get_dir", "load_state_dict_from_url", "set_dir"]

_chosen_folder: str | None = None


def get_dir() -> str:
    """Return the folder of downloads: `hub` in `TORCH_HOME`, or else in `~/.cache/torch`."""
    default = os.path.join(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch")
    home = os.path.expanduser(os.environ.get("TORCH_HOME", default))
    return _chosen_folder or os.path.join(home, "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    """Choose the folder of downloads."""
    global _chosen_folder
    _chosen_folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Download a file. With `hash_prefix`, its SHA-256 must start with those digits."""
    destination = Path(dst).expanduser()

    def is_right(path: Path) -> bool:
        if hash_prefix is None:
            return path != destination
        return hashlib.sha256(path.read_bytes()).hexdigest().startswith(hash_prefix)

    download([url], destination, is_right, progress=progress)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: MapLocation = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Load a file, downloading it the first time. `check_hash` takes the digits from its name."""
    name = file_name or os.path.basename(urllib.parse.urlparse(url).path)
    path = Path(model_dir or Path(get_dir(), "checkpoints"), name)
    digits = HASH_REGEX.search(name) if check_hash else None
    if digits or not path.exists():
        download_url_to_file(url, path, digits[1] if digits else None, progress)
    return checkpoints.load(path, map_location, weights_only=weights_only)


HASH_REGEX = re.compile(r"-([a-f0-9]+)\.")
load_url = load_state_dict_from_url
paths.complete(__name__)
