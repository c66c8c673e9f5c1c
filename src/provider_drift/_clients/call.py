"""The lifecycle of one call of a wrapped client method, including the resending of a rejected rewrite."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from provider_drift import _state
from provider_drift._clients.finalizers import run_in_background
from provider_drift._clients.request_info import (
    build_request_info,
    current_deployment,
    current_routed_conversation,
)
from provider_drift._errors import suppress_errors
from provider_drift._invocation import Invocation, start_invocation
from provider_drift._records import Api, ServerInfo
from provider_drift._rewrite.additions import RequestAdditions, merge_additions
from provider_drift._sanitize import sanitize_label
from provider_drift._workload import current_workload
lazy from provider_drift._clients.resend import ModifiedRequest, is_rejection
lazy from provider_drift._rewrite.rewriter import RequestRewriter

type Args = tuple[Any, ...]
type Arguments = tuple[Args, dict[str, Any]]

_ROUTER_CREDENTIAL_HASH = b"router"
"""The keys of a router's deployments are not different accounts of the app."""


class ClientCall(ABC):
    """Each client has a subclass, and passes its `wrap_sync` and `wrap_async` to `patch_method`."""

    returns_error_responses = False
    """The wrapped method returns the HTTP response of a failed request instead of raising."""
    invocation: Invocation | None = None
    _modified: ModifiedRequest | None = None

    def __init__(self, client: Any, args: Args, kwargs: dict[str, Any]) -> None:
        self.client, self.args, self.kwargs = client, args, kwargs

    @abstractmethod
    def start_call(self, client: Any) -> None:
        """Call `start_request` and then `prepare_request`, if the request is one to measure."""

    @abstractmethod
    def get_headers(self) -> Mapping[str, Any]:
        """Return the headers that the app set for the request."""

    @abstractmethod
    def copy_arguments(self, body: Mapping[str, Any], additions: RequestAdditions) -> Arguments | None:
        """Return the wrapped method's arguments with `additions`, or None if they cannot be applied."""

    @abstractmethod
    def observe_outcome(self, invocation: Invocation, result: Any, error: Any, is_async: bool) -> None:
        """Observe what the wrapped method returned or raised. Called if no response has been observed."""

    def start_request(
        self, api: Api, server: ServerInfo, body: Mapping[str, Any], is_streamed: bool
    ) -> Invocation | None:
        model, deployment = sanitize_label(body.get("model")), current_deployment.get()
        if deployment and not (model and deployment.model.endswith(model)):
            deployment = None  # a callback of the router makes its own call
        request = build_request_info(
            api,
            server,
            model,
            is_streamed,
            None if api == "messages" else sanitize_label(body.get("service_tier")),
            sanitize_label(body["speed"]) if "speed" in body else None,
            current_workload.get(),
            _state.active.settings.metric_labels if _state.active else frozenset(),
            deployment and deployment.model_group,
        )
        self.invocation = invocation = start_invocation(request)
        if invocation and deployment:
            invocation.routing_headers = deployment.build_headers(server)
        return invocation

    def prepare_request(
        self, invocation: Invocation, body: Mapping[str, Any], credential_hash: bytes
    ) -> None:
        """Build the modified request, if any, and start the analysis of the body that will be sent."""
        history_hash = _ROUTER_CREDENTIAL_HASH if invocation.routing_headers else credential_hash
        if rewriter := invocation.state.rewriter:
            self._modified = self._modify_request(invocation, rewriter, body, credential_hash, history_hash)
        invocation.analyze_request(self._modified.body if self._modified else body, history_hash)

    @suppress_errors
    def _modify_request(
        self,
        invocation: Invocation,
        rewriter: RequestRewriter,
        body: Mapping[str, Any],
        credential_hash: bytes,
        history_hash: bytes,
    ) -> ModifiedRequest | None:
        routed = current_routed_conversation.get() if invocation.routing_headers else None
        rewrite = rewriter.rewrite_request(
            invocation.request, body, self.get_headers(), credential_hash, routed
        )
        is_routed = bool(routed and rewrite.plan and rewrite.plan.info.group == "treatment")
        invocation.autofix = original_info = rewrite.build_autofix_info(is_sent=False, is_routed=is_routed)
        if plan := rewrite.plan:
            invocation.on_record = plan.on_record
        additions = merge_additions(rewrite.additions.values())
        if not (rewrite.additions and (arguments := self.copy_arguments(body, additions))):
            return None
        modified = ModifiedRequest(
            invocation=invocation,
            rewriter=rewriter,
            rewrite=rewrite,
            arguments=arguments,
            body={**body, **additions.body},
            original_body=body,
            original_info=original_info,
            history_hash=history_hash,
        )
        invocation.autofix = rewrite.build_autofix_info(is_sent=True, is_routed=is_routed)
        invocation.hides_usage = "usage" in rewrite.additions
        return modified

    @classmethod
    def wrap_sync(cls, wrapped: Any, client: Any, args: Args, kwargs: dict[str, Any]) -> Any:
        call = cls(client, args, kwargs)
        try:
            call._enter_call(client)
            if call._modified:
                result = call._send_modified(wrapped, call._modified)
            else:
                result = wrapped(*args, **kwargs)
        except BaseException as error:
            call._exit_call(None, error)
            raise
        call._exit_call(result, None)
        return result

    def _send_modified(self, wrapped: Any, modified: ModifiedRequest) -> Any:
        args, kwargs = modified.arguments
        try:
            result = wrapped(*args, **kwargs)
        except Exception as error:
            if not modified.prepare_resend(getattr(error, "response", None)):
                raise
        else:
            if not (self.returns_error_responses and is_rejection(result)):
                return result
            result.read()
            if not modified.prepare_resend(result):
                return result
        result = wrapped(*self.args, **self.kwargs)
        if not self.returns_error_responses or result.is_success:
            modified.confirm_rejection()
        return result

    @classmethod
    async def wrap_async(cls, wrapped: Any, client: Any, args: Args, kwargs: dict[str, Any]) -> Any:
        call = cls(client, args, kwargs)
        try:
            call._enter_call(client)
            if call._modified:
                result = await call._send_modified_async(wrapped, call._modified)
            else:
                result = await wrapped(*args, **kwargs)
            if invocation := call.invocation:
                call._observe_outcome(invocation, result, None, is_async=True)
                if not invocation.is_streaming:
                    await invocation.load_prices()
        except BaseException as error:
            call._exit_call(None, error)
            raise
        call._exit_call(result, None)
        return result

    async def _send_modified_async(self, wrapped: Any, modified: ModifiedRequest) -> Any:
        args, kwargs = modified.arguments
        try:
            result = await wrapped(*args, **kwargs)
        except Exception as error:
            if not modified.prepare_resend(getattr(error, "response", None)):
                raise
        else:
            if not (self.returns_error_responses and is_rejection(result)):
                return result
            await result.aread()
            if not modified.prepare_resend(result):
                return result
        result = await wrapped(*self.args, **self.kwargs)
        if not self.returns_error_responses or result.is_success:
            modified.confirm_rejection()
        return result

    @suppress_errors
    def _enter_call(self, client: Any) -> None:
        try:
            if _state.active:
                self.start_call(client)
        finally:
            if self.invocation:
                self.invocation.attach_context()

    def _exit_call(self, result: Any, error: BaseException | None) -> None:
        """Finish the invocation, unless the app has a stream to read."""
        if not (invocation := self.invocation):
            return
        if type(error) is GeneratorExit:  # a coroutine is being finalized, in another context
            run_in_background(invocation.finish)
            return
        try:
            invocation.detach_context()
            if not invocation.has_response:
                self._observe_outcome(invocation, result, error, is_async=False)
        finally:
            if error is not None or not invocation.is_streaming:
                invocation.finish(error)

    @suppress_errors
    def _observe_outcome(self, invocation: Invocation, result: Any, error: Any, is_async: bool) -> None:
        if not invocation.has_response:
            self.observe_outcome(invocation, result, error, is_async)
        if invocation.routing_headers and not invocation.has_response:  # names the deployment that failed
            headers = invocation.state.header_parser.parse_headers(invocation.routing_headers)
            invocation.parse_response(headers, b"")
