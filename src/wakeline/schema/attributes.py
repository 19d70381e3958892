"""Every span attribute name that wakeline writes. They are part of the public API."""

SCOPE = "wakeline"

# The GenAI semantic conventions
OPERATION = "gen_ai.operation.name"
PROVIDER = "gen_ai.provider.name"
CONVERSATION_ID = "gen_ai.conversation.id"
AGENT_NAME = "gen_ai.agent.name"
WORKFLOW_NAME = "gen_ai.workflow.name"
TOOL_NAME = "gen_ai.tool.name"
TOOL_TYPE = "gen_ai.tool.type"
TOOL_CALL_ID = "gen_ai.tool.call.id"
HANDOFF_TARGET = "gen_ai.transfer.target.name"
DATA_SOURCE = "gen_ai.data_source.id"
REQUEST_MODEL = "gen_ai.request.model"
MAX_TOKENS = "gen_ai.request.max_tokens"
TEMPERATURE = "gen_ai.request.temperature"
TOP_P = "gen_ai.request.top_p"
TOP_K = "gen_ai.request.top_k"
SEED = "gen_ai.request.seed"
STOP_SEQUENCES = "gen_ai.request.stop_sequences"
FREQUENCY_PENALTY = "gen_ai.request.frequency_penalty"
PRESENCE_PENALTY = "gen_ai.request.presence_penalty"
CHOICE_COUNT = "gen_ai.request.choice.count"
STREAM = "gen_ai.request.stream"
REASONING_LEVEL = "gen_ai.request.reasoning.level"
PREVIOUS_RESPONSE_ID = "gen_ai.request.previous_response.id"
OUTPUT_TYPE = "gen_ai.output.type"
EMBEDDING_DIMENSIONS = "gen_ai.embeddings.dimension.count"
RESPONSE_ID = "gen_ai.response.id"
RESPONSE_MODEL = "gen_ai.response.model"
FINISH_REASONS = "gen_ai.response.finish_reasons"
TIME_TO_FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
INPUT_TOKENS = "gen_ai.usage.input_tokens"
OUTPUT_TOKENS = "gen_ai.usage.output_tokens"
CACHE_READ_TOKENS = "gen_ai.usage.cache_read.input_tokens"
CACHE_WRITE_TOKENS = "gen_ai.usage.cache_write.input_tokens"
REASONING_TOKENS = "gen_ai.usage.reasoning.output_tokens"
DETAILS_EVENT = "gen_ai.client.inference.operation.details"
EVALUATION_EVENT = "gen_ai.evaluation.result"
EVALUATION_NAME = "gen_ai.evaluation.name"
EVALUATION_VALUE = "gen_ai.evaluation.score.value"
EVALUATION_LABEL = "gen_ai.evaluation.score.label"
EVALUATION_EXPLANATION = "gen_ai.evaluation.explanation"

# Other conventions
ERROR_TYPE = "error.type"
EXCEPTION_TYPE = "exception.type"
SERVER_ADDRESS = "server.address"
SERVER_PORT = "server.port"
USER_ID = "user.id"
OPENINFERENCE_KIND = "openinference.span.kind"

# Content: written only when it is switched on
INPUT_MESSAGES = "gen_ai.input.messages"
OUTPUT_MESSAGES = "gen_ai.output.messages"
SYSTEM_INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_DEFINITIONS = "gen_ai.tool.definitions"
TOOL_ARGUMENTS = "gen_ai.tool.call.arguments"
TOOL_RESULT = "gen_ai.tool.call.result"
RETRIEVAL_QUERY = "gen_ai.retrieval.query.text"
RETRIEVAL_DOCUMENTS = "gen_ai.retrieval.documents"
EXCEPTION_MESSAGE = "exception.message"
RUN_INPUT = "wakeline.run.input"
RUN_OUTPUT = "wakeline.run.output"
INPUT_VALUE = "input.value"  # OpenInference's names, which Phoenix shows as a session's turns
OUTPUT_VALUE = "output.value"
OTHER_CONTENT = "wakeline.content.attributes"  # the names of others' attributes that hold content

CONTENT = frozenset(
    {
        INPUT_MESSAGES,
        OUTPUT_MESSAGES,
        SYSTEM_INSTRUCTIONS,
        TOOL_DEFINITIONS,
        TOOL_ARGUMENTS,
        TOOL_RESULT,
        RETRIEVAL_QUERY,
        RETRIEVAL_DOCUMENTS,
        EXCEPTION_MESSAGE,
        RUN_INPUT,
        RUN_OUTPUT,
        INPUT_VALUE,
        OUTPUT_VALUE,
    }
)

# Any span
KIND = "wakeline.kind"
RUN_ID = "wakeline.run.id"
STATUS = "wakeline.status"  # only when cancelled or stopped: the span's status has the rest
LABEL_PREFIX = "wakeline.label."  # then the name of one of the user's labels
ERROR_EXPECTED = "wakeline.error.expected"

# Executions
COST = "wakeline.cost"
COST_LEAVES_OUT = "wakeline.cost_leaves_out"  # what has no rate, where the cost is partial
REPORTED_BY = "wakeline.reported_by"  # the instrumentor, of a call that we did not see
RETRIES = "wakeline.retries"
STREAM_END = "wakeline.stream.end"
USAGE_UNKNOWN = "wakeline.usage.unknown"  # why, and what would make it known
PHASE_NAME = "wakeline.phase.name"
RETRIEVAL_COUNT = "wakeline.retrieval.count"
GUARDRAIL_NAME = "wakeline.guardrail.name"
GUARDRAIL_TRIGGERED = "wakeline.guardrail.triggered"
REASON = "wakeline.reason"
TOOL_RISK = "wakeline.tool.risk"
TOOL_REPLAYED = "wakeline.tool.replayed"
APPROVAL_ID = "wakeline.approval.id"

# A run's own span
RUN_STATUS = "wakeline.run.status"
RUN_PARENT_ID = "wakeline.run.parent_id"
RUN_CASE = "wakeline.run.case"
RUN_VERSION = "wakeline.run.version"
RUN_INPUT_TOKENS = "wakeline.run.input_tokens"
RUN_OUTPUT_TOKENS = "wakeline.run.output_tokens"
RUN_COST = "wakeline.run.cost"
RUN_COST_IS_PARTIAL = "wakeline.run.cost_is_partial"
RUN_MODEL_CALLS = "wakeline.run.model_calls"
RUN_TOOL_CALLS = "wakeline.run.tool_calls"
RUN_MISSED_GATES = "wakeline.run.missed_gates"
LEDGER_HEAD = "wakeline.ledger.head"
RISK_SCORE = "wakeline.risk.score"
RISK_LEVEL = "wakeline.risk.level"
TRUST_SCORE = "wakeline.trust.score"

# Log records
CODE_FUNCTION = "code.function.name"
LOGGER = "wakeline.logger"
ERROR_CAUSES = "wakeline.error.causes"

# A span event is named after its bus event, and each field of its data is an attribute.
# `approval.requested` becomes `wakeline.approval.requested`, and `tool` becomes `wakeline.tool`.
EVENT_PREFIX = "wakeline."

# In the order of the fields of `Tokens`
TOKENS = (INPUT_TOKENS, OUTPUT_TOKENS, CACHE_READ_TOKENS, CACHE_WRITE_TOKENS, REASONING_TOKENS)

# Where the span of each kind keeps its name
NAME_BY_KIND = {
    "agent": AGENT_NAME,
    "workflow": WORKFLOW_NAME,
    "phase": PHASE_NAME,
    "model": REQUEST_MODEL,
    "tool": TOOL_NAME,
    "guardrail": GUARDRAIL_NAME,
    "handoff": HANDOFF_TARGET,
    "retrieval": DATA_SOURCE,
}
