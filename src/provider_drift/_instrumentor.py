"""`instrument()` as the class that `opentelemetry-instrument` loads."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor

from provider_drift import _api, _state
from provider_drift._errors import logger

_IGNORED_ARGUMENTS = ("logger_provider", "event_logger_provider")


class ProviderDriftInstrumentor(BaseInstrumentor):
    """Takes the arguments of `provider_drift.instrument()`, and shares its state."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ("openai >= 1.66",)

    @property
    def is_instrumented_by_opentelemetry(self) -> bool:
        return _state.active is not None

    def instrument(self, **kwargs: Any) -> None:
        self._is_instrumented_by_opentelemetry = False  # `_api` handles a second call
        super().instrument(**kwargs)

    def uninstrument(self, **kwargs: Any) -> None:
        self._uninstrument()

    def _instrument(self, **kwargs: Any) -> None:
        arguments = {name: value for name, value in kwargs.items() if name not in _IGNORED_ARGUMENTS}
        try:
            _api.instrument(**arguments)
        except (TypeError, ValueError) as error:
            if arguments:
                raise
            # An exception would stop the loader from starting the app's other instrumentors.
            logger.error("provider-drift is off: %s", error)

    def _uninstrument(self, **kwargs: Any) -> None:
        _api.uninstrument()
