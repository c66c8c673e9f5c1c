"""Installs and removes wrapt wrappers, beside those of other instrumentors."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Self

from wrapt import FunctionWrapper

type Wrapper = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]

installed_wrappers: dict[tuple[object, str], Any] = {}


class _ModuleFunctionWrapper(FunctionWrapper):  # type: ignore[type-arg]
    """Can be copied and pickled, as the public function that it replaces can."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return copy.copy, (self.__wrapped__,)


def list_layers(function: Any) -> list[Any]:
    """Return `function` and all that it wraps, outermost first."""
    layers = [function]
    while hasattr(layers[-1], "__wrapped__"):
        layers.append(layers[-1].__wrapped__)
    return layers


def contains_wrapper(layers: list[Any], wrapper: Any) -> bool:
    # A wrapper that is read from a class is bound, and `==` would compare the wrapped functions.
    return wrapper is not None and any(
        wrapper is layer or wrapper is getattr(layer, "_self_parent", None) for layer in layers
    )


def has_parameters(function: Any, *names: str) -> bool:
    """Return whether the parameters of the method `function` start with `names`, after `self`."""
    return tuple(inspect.signature(function).parameters)[1 : len(names) + 1] == names


def patch_method(owner: object, name: str, wrapper: Wrapper) -> None:
    """Wrap the function `name` of the class or module `owner`, unless it has this library's wrapper."""
    method = vars(owner)[name]
    installed = installed_wrappers.get((owner, name))
    if not contains_wrapper(list_layers(method), installed):
        if getattr(installed, "__wrapped__", None) is not method:
            wrapper_class = _ModuleFunctionWrapper if inspect.ismodule(owner) else FunctionWrapper
            installed_wrappers[owner, name] = wrapper_class(method, wrapper)
        setattr(owner, name, installed_wrappers[owner, name])


def restore_methods() -> None:
    """Restore each method. A wrapper that another library has wrapped stays, and passes calls through."""
    for (owner, name), wrapper in installed_wrappers.copy().items():
        if name in vars(owner) and vars(owner)[name] is wrapper:
            setattr(owner, name, wrapper.__wrapped__)
