"""A module's state dict: listing it, and loading one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cldiff.autograd.modes import no_grad
from cldiff.nn.members import Members
from cldiff.nn.parameter import Parameter
from cldiff.ops.tensor import Tensor


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return (
            f"IncompatibleKeys(missing_keys={self.missing_keys}, "
            f"unexpected_keys={self.unexpected_keys})"
        )


class State(Members):
    """The part of Module that saves and loads."""

    def _own_state(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def state_dict(
        self, *, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Return the parameters and persistent buffers by name, as aliases of the module's own."""
        destination = OrderedDict() if destination is None else destination
        for name, tensor in self._own_state():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._modules.items():
            if child is not None:
                inner = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=inner, keep_vars=keep_vars)
        return destination

    def _places(self, prefix: str = "") -> Iterator[tuple[str, tuple[State, str, Tensor]]]:
        """Yield each key of the state dict, with its owner, its name there and its tensor."""
        for name, tensor in self._own_state():
            yield prefix + name, (self, name, tensor)
        for name, child in self._modules.items():
            if child is not None:
                yield from child._places(f"{prefix}{name}.")

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors into the module, or with `assign` adopt them. An error changes nothing."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, not {type(state_dict).__name__}")
        places = dict(self._places())
        # Many published checkpoints leave out batch norm's counter.
        needed = [key for key in places if not key.endswith("num_batches_tracked")]
        unmatched = IncompatibleKeys(
            [key for key in needed if key not in state_dict],
            [key for key in state_dict if key not in places],
        )
        matched = {key: place for key, place in places.items() if key in state_dict}
        problems = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, keys))}."
            for kind, keys in zip(("Missing", "Unexpected"), unmatched, strict=True)
            if strict and keys
        ]
        for key, (_, _, old) in matched.items():
            problems += _objections(key, old, state_dict[key], assign)
        if problems:
            heading = f"Error(s) in loading state_dict for {type(self).__name__}:"
            raise RuntimeError("\n\t".join([heading, *problems]))

        with no_grad():
            # The sources may be this module's own tensors under other keys.
            sources = {
                key: state_dict[key] if assign else state_dict[key].clone() for key in matched
            }
            for key, (owner, name, old) in matched.items():
                new = sources[key]
                if not assign:
                    old.copy_(new)
                elif isinstance(old, Parameter):
                    setattr(owner, name, Parameter(new, old.requires_grad))
                else:
                    setattr(owner, name, new)
        return unmatched


def _objections(key: str, old: Tensor, new: object, assign: bool) -> Iterator[str]:
    if not isinstance(new, Tensor):
        yield f"{key!r} should be a Tensor, not {type(new).__name__}."
    elif new.shape != old.shape:
        yield (
            f"size mismatch for {key}: the checkpoint has shape {tuple(new.shape)}, "
            f"but the model has shape {tuple(old.shape)}."
        )
    elif assign and old.requires_grad and not new.dtype.is_floating_point:
        yield f"{key!r} needs gradients, so it cannot become {new.dtype.name}."
