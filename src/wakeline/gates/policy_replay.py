"""What a policy would have done to stored runs: their calls are put through it in order."""

from collections import Counter, defaultdict
from datetime import datetime
from typing import Any, Literal, NamedTuple

from wakeline.pipeline.assumed_usage import ASSUMED_DOLLARS_PER_TOKEN
from wakeline.schema import attributes as attr
from wakeline.schema import labels
from wakeline.schema.fleet_rules import Caller, said
from wakeline.schema.policy_file import Policy
from wakeline.schema.rows import RunRow
from wakeline.store import Tx, active, remote_runs, run_table, spans
from wakeline.store.spans import SpanRow

_ROUNDING = 1e-12


class Effect(NamedTuple):
    """`run_id` is the outermost run, or None for calls outside any. `key` is the policy's.

    `whose` is the allowance of a limit, as in `tenant=acme`. A run's calls after its stop are not
    among `calls`.
    """

    run_id: str | None
    agent: str | None
    effect: Literal["stop", "ask"]
    key: str
    whose: str | None = None
    calls: int = 0


def effects(policy: Policy, since: datetime) -> list[Effect]:
    """A limit's window may have begun before `since`. Calls from then count, and are not judged."""
    start = min([since.timestamp(), *(rule.window(since.timestamp())[0] for rule in policy.limits)])
    with active.require().reading() as tx:
        replay = _Replay(policy, tx, int(since.timestamp() * 1e9))
        for call in spans.calls_since(tx, max(int(start * 1e9), 0)):
            replay.take(call)
    return [effect._replace(calls=calls) for effect, calls in replay.found.items()]


class _Replay:
    def __init__(self, policy: Policy, tx: Tx, since_ns: int) -> None:
        self.policy, self.tx, self.since_ns = policy, tx, since_ns
        self.found: Counter[Effect] = Counter()
        self.lineages: dict[str, list[RunRow]] = {}
        self.above: dict[str | None, list[str]] = {None: []}
        self.stopped: set[str] = set()
        # By a run's id, or by a limit's name, key and window
        self.used: defaultdict[object, Counter[Any]] = defaultdict(Counter)

    def take(self, call: SpanRow) -> None:
        lineage = self._lineage(call.run_id) if call.run_id else []
        if call.attributes.get(attr.TOOL_REPLAYED) or any(r.id in self.stopped for r in lineage):
            return
        root = lineage[-1] if lineage else None
        user_id = call.attributes.get(attr.USER_ID) or (lineage[0].user_id if lineage else None)
        agents = [run.agent for run in lineage] + self._agents_above(
            root.parent_id if root else None
        )
        caller = Caller(agents, user_id, labels.of_span(call.attributes))
        limits = {
            (rule.name, rule.key_of(caller), rule.window(call.started_ns / 1e9)): rule
            for rule in self.policy.limits
            if rule.quantities(str(call.kind)) and caller.matches(rule.where)
        }
        run_id, agent = (root.id, root.agent) if root else (None, None)
        if call.started_ns >= self.since_ns:
            refusals: list[tuple[RunRow | None, str, str | None]] = [
                (run, key, None) for run in lineage[::-1] if (key := self._budget_key(run, call))
            ]
            for meter, rule in limits.items():
                for quantity in rule.quantities(str(call.kind)):
                    if self.used[meter][quantity] >= getattr(rule, quantity) - _ROUNDING:
                        each = {rule.each: meter[1] or "(none)"} if rule.each else {}
                        whose = said({**rule.where, **each}) or None
                        refusals.append((root, f"limits.{rule.name}.{quantity}", whose))
            if refusals:
                run, key, whose = refusals[0]
                self.stopped.update([run.id] if run else [])
                self.found[Effect(run_id, agent, "stop", key, whose)] += 1
                return
            tool = self.policy.tools.get(call.name.casefold()) if call.kind == "tool" else None
            if tool and tool.approval is not None:
                self.found[Effect(run_id, agent, "ask", f"tools.{call.name}.approval")] += 1
        for meter_or_run in (*limits, *(run.id for run in lineage)):
            self.used[meter_or_run].update(_usage(call))
        if lineage and (risk := call.attributes.get(attr.RISK_SCORE)) is not None:
            self.used[lineage[0].id]["risk"] = risk

    def _budget_key(self, run: RunRow, call: SpanRow) -> str | None:
        if (budget := self.policy.agents.get(run.agent.casefold())) is None:
            return None
        used: dict[str, float] = dict(self.used[run.id])
        used["seconds"] = min((call.started_ns - run.started_ns) / 1e9, run.seconds)
        for field in (f"{call.kind}_calls", "seconds", "risk", "cost", "tokens"):
            allowed, spent = getattr(budget, field), used.get(field, 0)
            is_free = not spent and (
                field == "risk" or (field in ("cost", "tokens") and call.kind == "tool")
            )
            if allowed is not None and spent >= allowed - _ROUNDING and not is_free:
                return f"agents.{run.agent}.{field}"
            if allowed is not None and budget.strict and used.get(f"unknown {field}"):
                return f"agents.{run.agent}.strict"
        return None

    def _agents_above(self, parent_id: str | None) -> list[str]:
        """Those in other processes."""
        if parent_id not in self.above:
            line = remote_runs.lineage_of_typed(self.tx, str(parent_id))
            self.above[parent_id] = [each.row.agent for each in line]
        return self.above[parent_id]

    def _lineage(self, run_id: str) -> list[RunRow]:
        """The run, then those around it in its process."""
        if run_id not in self.lineages:
            row = run_table.get(self.tx, run_id)
            self.lineages[run_id] = [row] if row else []
            if row and row.parent_id and row.root_id != row.id:
                self.lineages[run_id] += self._lineage(row.parent_id)
        return self.lineages[run_id]


def _usage(call: SpanRow) -> dict[str, Any]:
    if call.kind == "tool":
        return {"tool_calls": 1}
    tokens, answered = call.tokens.total, call.status == "completed"
    return {
        "model_calls": 1,
        "tokens": tokens,
        "cost": tokens * ASSUMED_DOLLARS_PER_TOKEN if call.cost is None else call.cost,
        "unknown cost": answered and call.cost is None,
        "unknown tokens": answered and call.input_tokens is None,
    }
