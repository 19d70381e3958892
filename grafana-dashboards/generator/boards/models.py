import figures
from figures import FAILED, IS_MODEL, has_event
from layout import board, each, whole
from panels import SECONDS, SHARE, USD, Column, bars, lines, ranking, stat, table
from promql import error_rate, ratio

from wakeline.schema import metrics as m


def tokens(kind, *by):
    return whole(m.TOKENS).where(m.TOKEN_TYPE, kind).total(*by)


unpriced = stat(
    "Calls left out of the cost",
    "Their model has no known price, or their reply had no usage. `prices=` adds a price.",
    whole(m.UNPRICED).total(),
    traces=f"{IS_MODEL} && span.wakeline.cost = nil",
    colors=(("green", None), ("orange", 1)),
)
cached = stat(
    "Input read from cache",
    "The share of input tokens that came from the provider's prompt cache.",
    ratio(whole(m.TOKEN_SUBSETS).where(m.TOKEN_TYPE, "cache_read").total(), tokens("input")),
    SHARE,
    traces="span.gen_ai.usage.cache_read.input_tokens > 0",
)
models = table(
    "Models",
    "By the name that was requested.",
    m.MODEL,
    "Model",
    [
        Column("Cost", whole(m.COST).total(m.MODEL), USD),
        Column("Calls", whole(m.MODEL_DURATION).count(m.MODEL)),
        Column("Input tokens", tokens("input", m.MODEL)),
        Column("Output tokens", tokens("output", m.MODEL)),
        Column("Errors", error_rate(whole(m.MODEL_DURATION), m.MODEL), SHARE),
        Column("Retries", whole(m.RETRIES).total(m.MODEL)),
        Column("Left out of the cost", whole(m.UNPRICED).total(m.MODEL)),
    ],
    traces=IS_MODEL,
)
spenders = ranking(
    "Biggest spenders",
    "Each agent's own calls to each model.",
    whole(m.COST).total(m.AGENT, m.MODEL),
    [m.AGENT, m.MODEL],
    USD,
    traces=IS_MODEL,
    link_by=m.MODEL,
)
usage = bars(
    "Tokens by type",
    "Input includes cached tokens, and output includes reasoning.",
    each(m.TOKENS).total(m.TOKEN_TYPE),
    [m.TOKEN_TYPE],
    traces=IS_MODEL,
)
duration = lines(
    "Call duration, 95th percentile",
    "Retries included. Each diamond is a real call, and opens its trace.",
    each(m.MODEL_DURATION).quantile(0.95, m.MODEL),
    [m.MODEL],
    SECONDS,
    traces=IS_MODEL,
    link_by=m.MODEL,
)
first_chunk = lines(
    "Time to first chunk, 95th percentile",
    "Streamed calls only.",
    each(m.FIRST_CHUNK).quantile(0.95, m.MODEL),
    [m.MODEL],
    SECONDS,
    traces="span.gen_ai.response.time_to_first_chunk > 0.0",
    link_by=m.MODEL,
)
errors = bars(
    "Errors",
    "Calls that failed after all their retries.",
    each(m.MODEL_DURATION).where(m.ERROR, ".+").count(m.MODEL, m.ERROR),
    [m.MODEL, m.ERROR],
    traces=f"{IS_MODEL} && {FAILED}",
    link_by=m.ERROR,
)
retries = bars(
    "Retries",
    "Attempts that the client repeated by itself, often the first sign of a rate limit.",
    each(m.RETRIES).total(m.MODEL),
    [m.MODEL],
    traces=has_event("wakeline.model.retry"),
    link_by=m.MODEL,
)

DASHBOARD = board(
    "models",
    "Models and cost",
    "What model calls cost, and how fast and reliable each model is.",
    {
        "Where is the money going?": [
            [figures.cost(), unpriced, figures.tokens(), cached],
            [figures.cost_over_time(m.MODEL, "model"), spenders, usage],
            [models],
        ],
        "Is a provider slow or failing?": [[duration, first_chunk], [errors, retries]],
    },
)
