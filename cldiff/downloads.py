"""Fetching a file, so that only a whole and checked copy ever has its name."""

from __future__ import annotations

import http.client
import urllib.request
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from tqdm import tqdm

_CHUNK_BYTES = 1 << 16


class DownloadError(OSError, RuntimeError):
    """No address gave the file."""


def download(
    urls: Sequence[str],
    path: Path,
    is_right: Callable[[Path], bool],
    *,
    progress: bool = True,
    timeout: float = 30,
) -> None:
    """Leave a file that `is_right` accepts at `path`, trying each address unless one is there."""
    if path.is_file() and is_right(path):
        return
    causes = []
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    for url in urls:
        try:
            _fetch(url, partial, progress, timeout)
            if is_right(partial):
                partial.replace(path)
                return
            causes.append(f"wrong checksum from {url}")
        except (OSError, http.client.HTTPException) as error:
            causes.append(f"{error} from {url}")
        finally:
            partial.unlink(missing_ok=True)
    if not causes:
        raise DownloadError(
            f"{path}: {'wrong checksum' if path.exists() else 'not downloaded yet'}"
        )
    raise DownloadError(f"{path}: download failed: {'; '.join(causes)}")


def _fetch(url: str, path: Path, progress: bool, timeout: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with urllib.request.urlopen(url, timeout=timeout) as response, path.open("wb") as file:
        size = getattr(response, "length", None)
        name = url.rpartition("/")[2]
        with tqdm(desc=name, total=size, unit="B", unit_scale=True, disable=not progress) as bar:
            while chunk := response.read(_CHUNK_BYTES):
                bar.update(file.write(chunk))
        if size is not None and file.tell() < size:
            raise OSError(f"only {file.tell():,} of {size:,} bytes")
