"""Notice model requests that no integration covers, so that a budget does not miss them in silence.

These patches go in when the first budget is used, whichever integrations were chosen.
"""

import re
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any

from wakeline._runtime.faults import contained, warn_once
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.calls.model_call import outer_view
from wakeline.gates import admission
from wakeline.integrations.patching import Patches
from wakeline.integrations.wire import SOCKETS
from wakeline.pipeline import assumed_usage, scope
from wakeline.schema.errors import BudgetExceeded

_LIMITS = ("cost", "tokens", "model_calls")
_GRPC_MODELS = (
    rb"/xai_api\.(Chat|Sample|Embedder|Image)/(?!GetDeferred|GetStored|Delete)"
    rb"|/google\.(ai\.generativelanguage|cloud\.aiplatform)\.\w+\.(Generative|Prediction)Service/"
    rb"(?!CountTokens)"
)

Describe = Callable[[Any, Any, Any], str | None]
"""Given the instance and arguments of a sending method: what asks a model, if anything does."""


def _bedrock(client: Any, args: Any, kwargs: Any) -> str | None:
    is_model = args and args[0].startswith(("Converse", "InvokeModel", "StartAsyncInvoke"))
    return f"Bedrock through {type(client).__module__.partition('.')[0]}" if is_model else None


def _grpc(method: Any, args: Any, kwargs: Any) -> str | None:
    name = method._method
    return f"the gRPC method {name.decode()}" if re.match(_GRPC_MODELS, name) else None


def _http(library: str, client: Any, args: Any, kwargs: Any) -> str | None:
    from wakeline.integrations.wire import http_libraries, recognition, transfers

    post = getattr(http_libraries, f"read_{library}")(client, args, kwargs)
    if post is None or transfers.is_ignored(post):
        return None
    try:
        found = recognition.recognise(post)
    except recognition.Undecided:
        return None
    return f"a model at {post.host} while the integration 'http' is off" if found else None


def _socket(socket: Any, args: Any, kwargs: Any) -> str | None:
    from wakeline.integrations.wire import sockets

    asks = sockets.work_in(socket, args, kwargs)
    return "a model on a WebSocket while the integration 'http' is off" if asks else None


_HTTPX = (("Client.send", "AsyncClient.send"), partial(_http, "httpx"))
_HUGGINGFACE = partial(_http, "huggingface")
_ON_HTTP: dict[str, tuple[tuple[str, ...], Describe]] = {
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "requests": (("Session.send",), partial(_http, "requests")),
    "urllib.request": (("AbstractHTTPHandler.do_open",), partial(_http, "urllib")),
    "urllib3": (("HTTPConnectionPool.urlopen",), partial(_http, "urllib3")),
    "huggingface_hub.inference._client": (("InferenceClient._inner_post",), _HUGGINGFACE),
    "huggingface_hub.inference._generated._async_client": (
        ("AsyncInferenceClient._inner_post",),
        _HUGGINGFACE,
    ),
    "aiohttp": (("ClientSession._request",), partial(_http, "aiohttp")),
    **{module: (methods, _socket) for module, methods in SOCKETS.items()},
}
_ELSEWHERE: dict[str, tuple[tuple[str, ...], Describe]] = {
    "botocore.client": (("BaseClient._make_api_call",), _bedrock),
    "aiobotocore.client": (("AioBaseClient._make_api_call",), _bedrock),
    "grpc._channel": (
        ("_UnaryUnaryMultiCallable._prepare", "_UnaryStreamMultiCallable.__call__"),
        _grpc,
    ),
    "grpc.aio._channel": (
        ("UnaryUnaryMultiCallable.__call__", "UnaryStreamMultiCallable.__call__"),
        _grpc,
    ),
}
_COVERED_BY = {"botocore.client": "bedrock"} | dict.fromkeys(_ON_HTTP, "http")


class _Watch(Part):
    stage = Stage.PATCHES

    def __init__(self) -> None:
        self.patches = Patches("budgets")

    def close(self) -> None:
        self.patches.undo()


def watch(is_patched: Callable[[str], bool]) -> None:
    if runtime.find(_Watch) is not None:
        return
    patches = runtime.get(_Watch).patches

    def patch(name: str, methods: tuple[str, ...], describe: Describe, module: ModuleType) -> None:
        covering = _COVERED_BY.get(name)

        def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            if not (covering and is_patched(covering)):
                _notice(partial(describe, instance, args, kwargs))
            return wrapped(*args, **kwargs)

        for method in methods if not (covering and is_patched(covering)) else ():
            try:
                attrgetter(method)(module)
            except AttributeError:  # not every release has each of them
                continue
            patches.wrap(module, method, wrapper)

    for name, how in (_ON_HTTP | _ELSEWHERE).items():
        patches.when_imported(name, partial(patch, name, *how))


def _notice(describe: Callable[[], str | None]) -> None:
    call = scope.current()
    if call is None or (run := call.run) is None:
        return
    limits = [
        (each, limit)
        for each in run.lineage
        for limit in _LIMITS
        if getattr(each.budget, limit, None) is not None
    ]
    if not limits or ((outer := outer_view(call)) and not outer.ended_ns):
        return
    asked = None
    with contained("recognising a request"):
        asked = describe()
    if asked is None:
        return
    problem = f"cannot count requests to {asked}. Put each in a wakeline.model block"
    for owner, limit in limits:
        if owner.budget and owner.budget.strict:
            message = f"{owner.agent}'s budget is strict, and {problem}"
            with run.lock:
                stop = BudgetExceeded(message, run_id=owner.id, limit=limit)
                admission.hold_stop(run, "budget", stop, up_to=owner)
            raise BudgetExceeded(message, run_id=owner.id, limit=limit)
    warn_once(("uncovered", asked), "Budgets %s; Budget(strict=True) refuses them.", problem)
    assumed_usage.add_unknown(run)
