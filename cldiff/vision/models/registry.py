"""The published models by name, and their weights."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from cldiff import hub
from cldiff.dtypes import float32
from cldiff.nn.module import Module

_ADDRESS = "https://download.pytorch.org/models/{}.pth"
_IMAGENET_CLASSES = 1000
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

_models: dict[str, tuple[Callable[..., Any], Any]] = {}


class Weights(enum.Enum):
    """The published weights of a model. Each value is the stem of a file's name."""

    @property
    def url(self) -> str:
        """Where the file is."""
        return _ADDRESS.format(self.value)

    def transforms(self) -> Callable[[Any], Any]:
        """Return the function that prepares an image as these weights expect."""
        from cldiff.vision import transforms as T

        side = 232 if self.name.endswith("V2") else 256
        scaled = T.ToImage(), T.ConvertImageDtype(float32)
        return T.Compose(
            [T.Resize(side), T.CenterCrop(224), *scaled, T.Normalize(_MEAN, _DEVIATION)]
        )

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> dict[str, Any]:
        """Return the weights, downloading them the first time."""
        return hub.load_state_dict_from_url(self.url, progress=progress, check_hash=check_hash)


def published(
    title: str, build: Callable[..., Module], *digests: str
) -> tuple[Callable[..., Any], Any]:
    """Return a model's function and the enumeration of its weights, the last being the default."""
    name = title.lower()
    files = {f"IMAGENET1K_V{number}": f"{name}-{x}" for number, x in enumerate(digests, 1)}
    members = files | {"DEFAULT": f"{name}-{digests[-1]}"}
    choices: Any = Weights(f"{title}_Weights", members, module="cldiff.vision.models")  # type: ignore[call-arg]
    choices.__doc__ = f"The published weights of `{name}`."

    def model(
        pretrained: bool = False, progress: bool = True, *, weights: Any = None, **options: Any
    ) -> Any:
        if weights is True or (weights is None and pretrained):
            weights = "IMAGENET1K_V1"
        if not weights:
            return build(**options)
        if isinstance(weights, str):
            weights = choices.__members__.get(weights.rpartition(".")[2], weights)
        if not isinstance(weights, choices):
            raise ValueError(f"{name}: weights must be one of {list(members)}, not {weights!r}")
        if options.get("num_classes", _IMAGENET_CLASSES) != _IMAGENET_CLASSES:
            raise ValueError(f"{name}: the published weights have {_IMAGENET_CLASSES} classes")
        state, network = weights.get_state_dict(progress), build(**options)
        network.load_state_dict(state)
        return network

    model.__name__ = model.__qualname__ = name
    model.__module__ = "cldiff.vision.models"
    model.__doc__ = f"Return a {title}, with random weights or with those that `weights` names."
    _models[name] = model, choices
    return model, choices


def list_models() -> list[str]:
    """Return the names of the models."""
    return sorted(_models)


def _entry(name: str) -> tuple[Callable[..., Any], Any]:
    if name.lower() not in _models:
        raise ValueError(f"unknown model {name!r}; cldiff has {', '.join(list_models())}")
    return _models[name.lower()]


def get_model(name: str, **config: Any) -> Any:
    """Return the model of this name."""
    return _entry(name)[0](**config)


def get_model_weights(name: str) -> Any:
    """Return the enumeration of a model's published weights."""
    return _entry(name)[1]
