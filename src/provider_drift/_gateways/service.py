"""The row type of `registry.SERVICES`."""

from collections.abc import Callable

from msgspec import Struct

from provider_drift._gateways.hints import Arguments, Hint


class Service(Struct, frozen=True, kw_only=True):
    """A gateway or a provider."""

    name: str
    is_gateway: bool = False
    host_pattern: str = ""
    """A regular expression for the host name or a parent domain."""
    provider: str = "openai"
    """The value of `gen_ai.provider.name`."""
    always_sends_usage: bool = False
    omits_zero_counts: bool = False

    marker_headers: tuple[str, ...] = ()
    """Other response headers that only this gateway sends."""
    upstream_headers: tuple[str, ...] = ()
    """In order of preference."""
    target_header: str = ""
    """Distinguishes two deployments of one upstream."""
    model_header: str = ""
    """Names the deployment's model, where the body repeats the requested alias."""
    api_base_header: str = ""
    replay_header: str = ""
    cost_header: str = ""

    hints: tuple[Hint, ...] = ()
    """The first of a type that applies to the model and the API is used."""
    reads_standard_session_header: bool = False
    """`x-session-id` has the same effect as the row's own session hint."""
    forwards_body_hints: bool = False
    """The gateway passes the provider's own session field to it."""
    build_pin_arguments: Callable[[str, str], Arguments] | None = None
    """Takes a model and an upstream."""
    routing_instruction: str = ""
    """Advice for what no request argument controls."""

    def get_header_names(self) -> set[str]:
        names = (self.target_header, self.model_header, self.api_base_header)
        names_of_results = (self.replay_header, self.cost_header)
        return {*self.marker_headers, *self.upstream_headers, *names, *names_of_results} - {""}
