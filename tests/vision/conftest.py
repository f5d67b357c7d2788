import functools
import http.server
import threading
import types

import pytest

from cldiff.vision import datasets
from cldiff.vision.models import registry


@pytest.fixture(autouse=True)
def server(tmp_path_factory, monkeypatch):
    """Serve a folder from 127.0.0.1 in place of every real address, and note the requests."""
    root, requests = tmp_path_factory.mktemp("served"), []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def log_request(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=root)
    ) as own:
        threading.Thread(target=own.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{own.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path_factory.mktemp("home")))
        for kind in (datasets.MNIST, datasets.FashionMNIST, datasets.KMNIST):
            monkeypatch.setattr(kind, "mirrors", [f"{url}absent/", url])
        for kind in (datasets.CIFAR10, datasets.CIFAR100):
            monkeypatch.setattr(kind, "url", url + kind.filename)
        monkeypatch.setattr(datasets.SVHN, "mirror", url)
        monkeypatch.setattr(registry, "_ADDRESS", url + "{}.pth")
        yield types.SimpleNamespace(root=root, requests=requests, url=url)
        own.shutdown()
