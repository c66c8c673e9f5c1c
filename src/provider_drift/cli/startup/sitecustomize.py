"""Start-up hook of `provider-drift run`, which adds this directory to PYTHONPATH.

Every Python descendant of the program imports it, so its syntax must be valid in older versions too.
"""

import atexit
import contextlib
import importlib.util
import os
import sys
from typing import Any

_CLIENT_MODULES = ("openai", "anthropic", "litellm", "openrouter")
_DIRECTORY = os.environ.get("_PROVIDER_DRIFT_RUN_DIRECTORY")
_MAIN_PID = os.getpid() if os.environ.pop("_PROVIDER_DRIFT_RUN_MAIN", None) else None
_SOCKET_PATH = os.path.join(_DIRECTORY or "", "changes.socket")
_EXPLAINS_CHANGES = bool(os.environ.get("_PROVIDER_DRIFT_RUN_EXPLAIN"))
_listener: Any = None
_run: Any = None


def _get_run() -> Any:
    """Import the library only when a client is imported or at exit: gevent may have to patch first."""
    global _run
    if _run is None:
        explainer = None
        if _EXPLAINS_CHANGES:
            module = importlib.import_module("provider_drift.cli.explain.process")
            explainer = module.ExplainProcess(_SOCKET_PATH, _listener)
        module = importlib.import_module("provider_drift.cli.run_process")
        _run = module.RunProcess(_DIRECTORY, _MAIN_PID, explainer)
    return _run


def _listen_for_changes() -> None:
    """Open the socket at once: a descendant may exit before this process imports a client."""
    global _listener
    socket = importlib.import_module("socket")
    with contextlib.suppress(OSError, AttributeError):  # Windows has no AF_UNIX
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(_SOCKET_PATH)
        listener.listen(socket.SOMAXCONN)
        _listener = listener


def _report_at_exit() -> None:
    if _run or os.getpid() == _MAIN_PID:
        _get_run().report_at_exit()


def _install_hooks() -> None:
    wrapt = importlib.import_module("wrapt")
    # A post-import hook preserves the import order: load_dotenv() or gevent's patches may precede a client.
    for name in _CLIENT_MODULES:
        wrapt.register_post_import_hook(lambda _: _get_run().instrument_clients(), name)
    if _EXPLAINS_CHANGES and _MAIN_PID:
        _listen_for_changes()
    atexit.register(_report_at_exit)  # registered first, so it runs last


def _import_shadowed_hook() -> None:
    hook_module = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    else:
        sys.modules[__name__] = hook_module


def _has_this_library() -> bool:
    """Return False in a descendant that runs in another environment."""
    spec = importlib.util.find_spec("provider_drift")
    package_directory = os.path.dirname(os.path.realpath(spec.origin)) if spec and spec.origin else None
    is_same_package = bool(package_directory and os.path.realpath(__file__).startswith(package_directory))
    return is_same_package and sys.version_info >= (3, 15) and bool(importlib.util.find_spec("wrapt"))


sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]
if _DIRECTORY and _has_this_library():
    _install_hooks()
_import_shadowed_hook()
