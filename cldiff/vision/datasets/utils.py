"""Fetching and unpacking the files of a data set of one's own."""

from __future__ import annotations

import gzip
import hashlib
import shutil
import tarfile
import urllib.parse
import zipfile
from pathlib import Path

from cldiff import paths
from cldiff.downloads import download
from cldiff.vision.datasets.vision import Folder


def check_integrity(fpath: Folder, md5: str | None = None) -> bool:
    """Whether a file is there, with this checksum if one is given."""
    path = Path(fpath)
    if md5 is None or not path.is_file():
        return path.is_file()
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() == md5


def _destination(url: str, root: Folder, filename: Folder | None) -> Path:
    return Path(root).expanduser() / (filename or Path(urllib.parse.urlparse(url).path).name)


def download_url(
    url: str, root: Folder, filename: Folder | None = None, md5: str | None = None
) -> None:
    """Download a file into a folder, unless it is there."""
    download([url], _destination(url, root, filename), lambda path: check_integrity(path, md5))


def extract_archive(
    from_path: Folder, to_path: Folder | None = None, remove_finished: bool = False
) -> str:
    """Unpack a zip or tar archive, or a gzipped file, by default beside it. Return where."""
    source = Path(from_path)
    target = Path(to_path or source.parent)
    target.mkdir(parents=True, exist_ok=True)
    if tarfile.is_tarfile(source):
        if not hasattr(tarfile, "data_filter"):
            raise RuntimeError("extract_archive: this Python cannot unpack tar safely; update it")
        with tarfile.open(source) as archive:
            archive.extractall(target, filter="data")
    elif zipfile.is_zipfile(source):
        shutil.unpack_archive(source, target, "zip")
    elif source.suffix == ".gz":
        target /= source.stem
        target.write_bytes(gzip.decompress(source.read_bytes()))
    else:
        raise RuntimeError(f"extract_archive: {source} is not a zip, tar or gzip file")
    if remove_finished:
        source.unlink()
    return str(target)


def download_and_extract_archive(
    url: str,
    download_root: Folder,
    extract_root: Folder | None = None,
    filename: Folder | None = None,
    md5: str | None = None,
    remove_finished: bool = False,
) -> None:
    """Call `download_url`, and then `extract_archive`."""
    download_url(url, download_root, filename, md5)
    extract_archive(_destination(url, download_root, filename), extract_root, remove_finished)


paths.complete(__name__)
