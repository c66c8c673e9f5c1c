"""Handles instrumentors that copy the unpatched `request` from a base client to its public subclass."""

from wrapt import FunctionWrapper

from provider_drift._clients.patching import (
    Wrapper,
    contains_wrapper,
    installed_wrappers,
    list_layers,
    patch_method,
)
from provider_drift._errors import suppress_errors


@suppress_errors
def patch_subclass_overrides(subclass: type, base: type, wrapper: Wrapper) -> bool:
    """Make `subclass.request` call `wrapper`. Return whether `subclass` overrides `request`."""
    if "request" not in vars(subclass):
        return False
    installed, layers = installed_wrappers[base, "request"], list_layers(vars(subclass)["request"])
    if contains_wrapper(layers, installed):
        return True
    if layers[0] is installed.__wrapped__:
        delattr(subclass, "request")
    elif len(layers) > 1 and layers[-1] is installed.__wrapped__ and isinstance(layers[-2], FunctionWrapper):
        layers[-2].__wrapped__ = installed
    else:
        patch_method(subclass, "request", wrapper)
    return True
