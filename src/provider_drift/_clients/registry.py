"""Patches each client when the app imports it, and never imports one itself."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType

import wrapt

from provider_drift._clients.finalizers import unregister_gc_callback
from provider_drift._clients.patching import restore_methods
from provider_drift._errors import suppress_errors, warn_once

# The module whose import triggers a patch, by the name of its module in `_clients`.
_TRIGGER_MODULES = {
    "openai": "openai",
    "anthropic": "anthropic",
    "litellm": "litellm",
    "litellm_router": "litellm.router_rust.core",
    "openrouter": "openrouter.basesdk",
}


@suppress_errors
def _patch_client(name: str, module: ModuleType) -> None:
    try:
        is_supported = import_module(f"{__package__}.{name}").patch_client(module)
    except ImportError, AttributeError, KeyError, TypeError, ValueError:
        is_supported = False
    if not is_supported:
        version = vars(sys.modules[name]).get("__version__", "(unknown version)")
        message = "Calls through %s %s are not measured: the methods that provider-drift wraps have changed."
        warn_once((name, "signatures"), message, name, version)


_HOOKS: dict[str, Callable[[ModuleType], None]] = {
    module_name: partial(_patch_client, name) for name, module_name in _TRIGGER_MODULES.items()
}


def install_patches() -> bool:
    """Patch the clients that are imported, and register import hooks for the others. Return True."""
    _remove_import_hooks()
    for module_name, hook in _HOOKS.items():
        wrapt.register_post_import_hook(hook, module_name)
    return True


def remove_patches() -> None:
    _remove_import_hooks()
    restore_methods()
    unregister_gc_callback()


def _remove_import_hooks() -> None:
    """Edit wrapt's private registry, since it has no function that removes a hook."""
    registry = vars(sys.modules["wrapt.importer"])
    with registry["_post_import_hooks_lock"]:
        hooks_by_module = registry["_post_import_hooks"]
        for module_name, hook in _HOOKS.items():
            if others := [each for each in hooks_by_module.pop(module_name, ()) if each is not hook]:
                hooks_by_module[module_name] = others
        if not hooks_by_module:
            sys.meta_path[:] = [
                each for each in sys.meta_path if type(each) is not registry["ImportHookFinder"]
            ]
            registry["_post_import_hooks_init"] = False
