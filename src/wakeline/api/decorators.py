"""`agent`, `workflow`, `phase`, `tool`, `retrieval`, `guardrail`, `handoff` and `model`.

Each is a decorator, bare or called, and a `with` or `async with` block.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar, overload

from wakeline._runtime.faults import warn_once
from wakeline._runtime.settings import settings
from wakeline.api.blocks import Decorated, Handle, MakeCall, Prepare, Scope
from wakeline.api.run_handle import Check, Model, Retrieval, Run
from wakeline.calls import policies, tool_objects, wrappers
from wakeline.calls.call import Call, handoff_call
from wakeline.calls.model_call import ModelCall
from wakeline.calls.policies import ExpectedErrors, ToolPolicy
from wakeline.calls.run_call import RunCall
from wakeline.calls.signatures import Signature, as_written
from wakeline.calls.tool_call import ToolCall
from wakeline.pipeline import observers
from wakeline.schema.enums import Action, ChangeRisk, Kind
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import Approval, Budget, Expect

F = TypeVar("F", bound="Callable[..., Any] | classmethod[Any, ..., Any]")


def _scope(what: str, name: Any, prepare: Prepare, handle: Callable[[Any], Handle]) -> Any:
    if callable(name) or isinstance(name, classmethod):
        return Scope(what, None, prepare, handle)(name)
    return Scope(what, name, prepare, handle)


def _nothing(_: object) -> None:
    return None


# What makes each call is a partial of a function of this module, so that it can be pickled.


def _plain_call(build: Callable[[], Call], args: Any, kwargs: Any) -> Call:
    return build()


def _run_call(
    build: Callable[..., Call], signature: Signature | None, args: Any, kwargs: Any
) -> Call:
    if signature and settings.content_on_spans:
        return build(arguments=signature.bind(args, kwargs))
    return build()


def _tool_call(
    name: str, policy: ToolPolicy, signature: Signature, aliases: tuple[str], args: Any, kwargs: Any
) -> ToolCall:
    arguments = signature.bind(args, kwargs)
    call = ToolCall(name, arguments, policy, returns=signature.returns, aliases=aliases)
    call.signature, call.positional, call.keywords = signature, args, kwargs
    return call


def _guard_call(
    name: str, policy: ToolPolicy, signature: Signature, takes_json: bool, args: Any, kwargs: Any
) -> Call:
    call = _tool_call(name, policy, signature, (name,), args, kwargs)
    call.is_guard = True
    if takes_json:
        call.arguments = as_written([*args, *kwargs.values()][-1])
    return call


def _guarded(
    name: str, policy: ToolPolicy, takes_json: bool, function: Callable[..., Any]
) -> Callable[..., Any]:
    make = partial(_guard_call, name, policy, Signature(function), takes_json)
    guard = wrappers.wrap(function, make)
    earlier = getattr(function, tool_objects.DECLARED, ())
    setattr(guard, tool_objects.DECLARED, (policy, *earlier))
    return guard


def _retrieval_call(
    name: str, query: str | None, signature: Signature | None, args: Any, kwargs: Any
) -> Call:
    from wakeline.calls.retrievals import retrieval_call

    if query is None and signature and settings.content_on_spans:
        given = signature.bind(args, kwargs)
        texts = (each for each in (given.get("query"), *given.values()) if isinstance(each, str))
        query = next(texts, None)
    return retrieval_call(name, query)


def _named(kind: Callable[..., Call], **options: Any) -> Prepare:
    return lambda name, *_: partial(_plain_call, partial(kind, name, **options))


def _run_scope(
    kind: Kind, name: Any, budget: Budget | None, expect: Expect | None, watch: Any, commit: str
) -> Any:
    for option, value, wanted in (("budget", budget, Budget), ("expect", expect, Expect)):
        if not isinstance(value, wanted | None):
            raise ConfigurationError(
                f"{option} must be a wakeline.{wanted.__name__}, not {value!r}"
            )
    mode = str(commit).strip().lower()
    if mode not in ("auto", "manual"):
        raise ConfigurationError(f"commit must be 'auto' or 'manual', not {commit!r}")
    plan = policies.ledger_plan(watch)

    def prepare(name: str, _: object, signature: Signature | None) -> MakeCall:
        build = partial(
            RunCall,
            kind,
            name,
            budget=budget,
            expect=expect,
            manual_commit=mode == "manual",
            plan=plan,
        )
        return partial(_run_call, build, signature)

    return _scope(kind.value, name, prepare, lambda call: Run(call.run))


@overload
def agent(name: F, /) -> F: ...
@overload
def agent(
    name: str | None = None,
    *,
    budget: Budget | None = None,
    expect: Expect | None = None,
    watch: Any = None,
) -> Scope[Run]: ...
def agent(
    name: Any = None,
    *,
    budget: Budget | None = None,
    expect: Expect | None = None,
    watch: Any = None,
) -> Any:
    """Make each call of a function a run, or a block: `with wakeline.agent("name") as run`.

    Inside another run it is a child, and counts in its parent too.

    Args:
        name: By default, the function's.
        budget: Limits on the run and its children.
        expect: What a normal run takes, for its risk.
        watch: A folder, a list of them or a `Watch`. `rollback` can undo the run's changes there.
    """
    return _run_scope(Kind.AGENT, name, budget, expect, watch, "auto")


@overload
def workflow(name: F, /) -> F: ...
@overload
def workflow(
    name: str | None = None,
    *,
    budget: Budget | None = None,
    expect: Expect | None = None,
    watch: Any = None,
    commit: Literal["auto", "manual"] = "auto",
) -> Scope[Run]: ...
def workflow(
    name: Any = None,
    *,
    budget: Budget | None = None,
    expect: Expect | None = None,
    watch: Any = None,
    commit: str = "auto",
) -> Any:
    """A run made of phases, as a decorator or a block.

    Args:
        name: By default, the function's.
        budget: As for `agent`. So are `expect` and `watch`.
        commit: With `"manual"` it ends in `pending_commit`, until someone calls `commit`.
    """
    return _run_scope(Kind.WORKFLOW, name, budget, expect, watch, commit)


@overload
def phase(name: F, /) -> F: ...
@overload
def phase(name: str | None = None) -> Scope[None]: ...
def phase(name: Any = None) -> Any:
    """A named stretch of a run, as a decorator or a block. `workflow_stats` has its times."""
    return _scope("phase", name, _named(partial(Call, Kind.PHASE)), _nothing)


@overload
def guardrail(name: F, /) -> F: ...
@overload
def guardrail(name: str | None = None) -> Scope[Check]: ...
def guardrail(name: Any = None) -> Any:
    """Record a check. It is triggered when it returns False, raises, or calls `.trigger()`."""
    return _scope("guardrail", name, _named(partial(Call, Kind.GUARDRAIL)), Check)


@overload
def handoff(to: F, /) -> F: ...
@overload
def handoff(to: str | None = None, *, reason: str | None = None) -> Scope[None]: ...
def handoff(to: Any = None, *, reason: str | None = None) -> Any:
    """Record that the work inside was passed to the agent `to`, and for which `reason`."""
    return _scope("handoff", to, _named(handoff_call, reason=reason), _nothing)


@overload
def model(name: F, /) -> F: ...
@overload
def model(name: str | None = None, *, provider: str | None = None) -> Scope[Model]: ...
def model(name: Any = None, *, provider: str | None = None) -> Any:
    """A model call through a client that wakeline does not patch.

    Write `with wakeline.model(name) as call`, and report its tokens with `call.usage()`. The
    model's `name` and its `provider`, such as `"openai"`, find its price.
    """
    return _scope("model", name, _named(ModelCall, provider=provider), Model)


@overload
def retrieval(name: F, /) -> F: ...
@overload
def retrieval(name: str | None = None, *, query: str | None = None) -> Scope[Retrieval]: ...
def retrieval(name: Any = None, *, query: str | None = None) -> Any:
    """A search for documents. `name` is the data source, such as an index.

    A function's query is its argument `query`, or its first string, and its result the documents.
    A block reports them with `.documents()`.
    """

    def prepare(name: str, _: object, signature: Signature | None) -> MakeCall:
        return partial(_retrieval_call, name, query, signature)

    return _scope("retrieval", name, prepare, Retrieval)


class ToolScope(Scope[None]):
    def __init__(self, name: str | None, policy: ToolPolicy) -> None:
        super().__init__("tool", name, self._prepare_tool, _nothing)
        self._policy = policies.NO_POLICY if policy == policies.NO_POLICY else policy
        if policy.gated:
            observers.need_patches()  # or a call in a thread pool would not find its run

    def __call__(self, target: Decorated) -> Decorated:
        if name := tool_objects.name_of(target):
            self._guard(target, name)
            return target
        if self._policy.gated and isinstance(target, type) and tool_objects.is_called(target):
            message = "wakeline.tool gates the making of a %s, not its calls: decorate its method."
            warn_once(("tool class", target.__name__), message, target.__name__)
        decorate: Any = super().__call__
        for slot in tool_objects.registered(target) if self._policy.gated else ():
            slot.wrap(decorate)
        return super().__call__(target)

    def _guard(self, tool: object, name: str) -> None:
        """A framework's tool object stays what it is, and its functions get the gates."""
        policy = self._policy._replace()  # its own, since one decorator may serve several tools
        slots = tool_objects.slots_of(tool)

        def guard(slot: tool_objects.Slot) -> None:
            declared = getattr(slot.function, tool_objects.DECLARED, ())
            if not any(each is policy for each in declared):
                slot.wrap(partial(_guarded, name, policy, slot.takes_json))

        for slot in slots:
            guard(slot)
        if isinstance(tool, type):
            tool_objects.on_overrides(tool, guard)
        if not slots:
            policies.attach(name, policy)
        if policy.approval:
            policies.must_ask.add(name)

    def _prepare_tool(self, name: str, function: object, signature: Signature | None) -> MakeCall:
        policy, aliases = self._policy, (getattr(function, "__name__", name),)
        if policy.approval:
            policies.must_ask.add(name)
        if signature is None:
            return lambda *_: ToolCall(name, {}, policy)
        return partial(_tool_call, name, policy, signature, aliases)


@overload
def tool(
    name: str | None = None,
    *,
    approval: Approval | bool | None = None,
    risk: ChangeRisk | str | None = None,
    action: Action | str | None = None,
    watch: Any = None,
    expected_errors: ExpectedErrors = (),
) -> Scope[None]: ...
@overload
def tool(
    name: Decorated,
    /,
    *,
    approval: Approval | bool | None = None,
    risk: ChangeRisk | str | None = None,
    action: Action | str | None = None,
    watch: Any = None,
    expected_errors: ExpectedErrors = (),
) -> Decorated: ...
def tool(
    name: Any = None,
    *,
    approval: Approval | bool | None = None,
    risk: ChangeRisk | str | None = None,
    action: Action | str | None = None,
    watch: Any = None,
    expected_errors: ExpectedErrors = (),
) -> Any:
    """Trace a tool, and put its gates before it. It is a decorator or a block.

    Args:
        name: By default, the function's.
        approval: True makes every call ask a person first. An `Approval` says when and how.
        risk: How much harm it can do: trivial, reversible, critical or irreversible.
        action: Put each call in the ledger as a write, edit, delete, exec, config or api.
        watch: A folder, a list of them or a `Watch`. `rollback` can undo its changes there.
        expected_errors: Exceptions that are part of its job, and cost its agent little trust.
    """
    policy = policies.declare(approval, risk, action, watch, expected_errors)
    if name is None or isinstance(name, str):
        return ToolScope(name, policy)
    return ToolScope(None, policy)(name)
