"""Every metric that wakeline records. The dashboards and alerts are generated from this table.

A label's values are a fixed set, or names whose number is capped. Ids and free text go on spans.
"""

from typing import Literal, NamedTuple

from wakeline.schema import attributes

AGENT = attributes.AGENT_NAME
WORKFLOW = attributes.WORKFLOW_NAME
OPERATION = attributes.OPERATION
PROVIDER = attributes.PROVIDER
MODEL = attributes.REQUEST_MODEL
TOOL = attributes.TOOL_NAME
GUARDRAIL = attributes.GUARDRAIL_NAME
TARGET = attributes.HANDOFF_TARGET
ERROR = attributes.ERROR_TYPE
KIND = attributes.KIND
STATUS = attributes.STATUS
REASON = attributes.REASON
RISK_LEVEL = attributes.RISK_LEVEL
SCORE = attributes.EVALUATION_NAME
TOKEN_TYPE = "gen_ai.token.type"
LIMIT = "wakeline.budget.limit"
ACTION = "wakeline.change.action"
CHANGE_RISK = "wakeline.change.risk"
SIGNAL = "wakeline.signal"

# The labels whose values a program or a model makes up.
NAMES = frozenset(
    {AGENT, WORKFLOW, OPERATION, PROVIDER, MODEL, TOOL, GUARDRAIL, TARGET, ERROR, SCORE}
)
# In one process, names past these limits are recorded as OTHER, so totals stay right.
MAX_NAMES = 100  # for each label
MAX_NAME_LENGTH = 128
MAX_SERIES = 1000  # for each metric
OTHER = "_OTHER"


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "up_down_counter", "gauge", "histogram"]
    unit: str
    description: str
    labels: tuple[str, ...]
    buckets: tuple[float, ...] = ()


_CALL = (AGENT, OPERATION, PROVIDER, MODEL)
_CALL_SECONDS = tuple(0.01 * 2**power for power in range(14))

# From the GenAI semantic conventions, with their buckets.
MODEL_DURATION = Metric(
    "gen_ai.client.operation.duration",
    "histogram",
    "s",
    "Duration of a model call, retries included",
    (*_CALL, ERROR),
    _CALL_SECONDS,
)
FIRST_CHUNK = Metric(
    "gen_ai.client.operation.time_to_first_chunk",
    "histogram",
    "s",
    "Time to the first chunk of a streamed reply",
    _CALL,
    _CALL_SECONDS,
)
TOKENS = Metric(
    "gen_ai.client.token.usage",
    "histogram",
    "{token}",
    "Input and output tokens of a model call",
    (*_CALL, TOKEN_TYPE),
    tuple(4**power for power in range(14)),
)
TOOL_DURATION = Metric(
    "gen_ai.execute_tool.duration",
    "histogram",
    "s",
    "Duration of a tool call",
    (AGENT, TOOL, ERROR),
    _CALL_SECONDS,
)
AGENT_DURATION = Metric(
    "gen_ai.invoke_agent.duration",
    "histogram",
    "s",
    "Duration of an agent's run",
    (AGENT, ERROR),
    tuple(0.1 * 2**power for power in range(13)),
)
WORKFLOW_DURATION = Metric(
    "gen_ai.invoke_workflow.duration",
    "histogram",
    "s",
    "Duration of a workflow's run",
    (AGENT, WORKFLOW, ERROR),
    (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200),
)

RUNS = Metric(
    "wakeline.runs",
    "counter",
    "{run}",
    "Runs that ended or stopped, child runs included",
    (AGENT, KIND, STATUS, RISK_LEVEL),
)
EXECUTIONS = Metric(
    "wakeline.executions",
    "counter",
    "{execution}",
    "Model, tool, retrieval, guardrail, handoff and phase calls",
    (AGENT, KIND, STATUS),
)
COST = Metric("wakeline.cost", "counter", "{USD}", "Cost of model calls in US dollars", _CALL)
UNPRICED = Metric(
    "wakeline.unpriced_calls",
    "counter",
    "{call}",
    "Model calls that the cost leaves out, for want of usage or of a price",
    (*_CALL, REASON),
)
TOKEN_SUBSETS = Metric(
    "wakeline.token_subsets",
    "counter",
    "{token}",
    "Cached and reasoning tokens, which the input and output tokens include",
    (*_CALL, TOKEN_TYPE),
)
RETRIES = Metric("wakeline.retries", "counter", "{retry}", "Retries inside model calls", _CALL)
HANDOFFS = Metric(
    "wakeline.handoffs", "counter", "{handoff}", "Handoffs between agents", (AGENT, TARGET)
)
GUARDRAIL_CHECKS = Metric(
    "wakeline.guardrail.checks",
    "counter",
    "{check}",
    "Guardrail checks, passed or triggered",
    (AGENT, GUARDRAIL, STATUS),
)
APPROVALS = Metric(
    "wakeline.approvals",
    "counter",
    "{approval}",
    "Requests for approval, and their outcomes",
    (AGENT, TOOL, STATUS),
)
APPROVAL_WAIT = Metric(
    "wakeline.approval.wait",
    "histogram",
    "s",
    "Time from a request for approval to its decision",
    (AGENT, TOOL),
    (1, 10, 30, 60, 300, 900, 1800, 3600, 4 * 3600, 12 * 3600, 24 * 3600),
)
PENDING = Metric(
    "wakeline.approvals.pending",
    "gauge",
    "{approval}",
    "Approvals that wait in the store",
    (AGENT,),
)
PENDING_SINCE = Metric(
    "wakeline.approvals.oldest_timestamp",
    "gauge",
    "s",
    "Unix time of the oldest request that waits, or 0",
    (AGENT,),
)
PENDING_READ_AT = Metric(
    "wakeline.approvals.read_timestamp",
    "gauge",
    "s",
    "Unix time at which the store was read, to pick the newest reading among processes",
    (),
)
BUDGETS_EXCEEDED = Metric(
    "wakeline.budgets.exceeded", "counter", "{run}", "Runs stopped by a budget", (AGENT, LIMIT)
)
ESCALATIONS = Metric(
    "wakeline.escalations",
    "counter",
    "{escalation}",
    "Escalations, by their source",
    (AGENT, REASON),
)
SIGNALS = Metric(
    "wakeline.signals", "counter", "{signal}", "Pauses, resumes and aborts", (AGENT, SIGNAL)
)
CHECKPOINTS = Metric(
    "wakeline.checkpoints", "counter", "{checkpoint}", "Checkpoints saved", (AGENT,)
)
COMMITS = Metric("wakeline.commits", "counter", "{commit}", "Commits of workflows", (AGENT,))
CHANGES = Metric(
    "wakeline.changes",
    "counter",
    "{change}",
    "Changes recorded in the ledger",
    (AGENT, ACTION, CHANGE_RISK),
)
RISK = Metric(
    "wakeline.risk",
    "counter",
    "{score}",
    "Sum of the runs' risk scores; over wakeline.runs, it gives their mean",
    (AGENT,),
)
TRUST = Metric("wakeline.trust", "gauge", "{score}", "An agent's trust score, 0 to 1", (AGENT,))
TRUST_READ_AT = Metric(
    "wakeline.trust.timestamp",
    "gauge",
    "s",
    "Unix time of that trust score, to pick the newest among processes",
    (AGENT,),
)
SCORES = Metric("wakeline.scores", "counter", "{score}", "Named scores given", (AGENT, SCORE))
SCORE_SUM = Metric(
    "wakeline.scores.sum",
    "up_down_counter",
    "{score}",
    "Sum of their values; over wakeline.scores, it gives their mean",
    (AGENT, SCORE),
)
DROPPED = Metric(
    "wakeline.dropped",
    "counter",
    "{item}",
    "Spans, events, log entries and so on that wakeline lost",
    (SIGNAL,),
)

METRICS = tuple(value for value in list(globals().values()) if isinstance(value, Metric))
