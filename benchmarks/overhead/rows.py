"""What is measured, and the most that wakeline may cost as a share of the cheapest peer."""

from typing import NamedTuple

from turns import Block, Mode

PEERS = ("official", "openllmetry", "openinference", "langfuse")
TRACES, CONTENT, EVERYTHING = Mode(), Mode(content=True), Mode(everything=True)

CHAT = Block("chat", calls=128, turn=2, run_length=128)
STREAM = Block("stream-200", calls=16, turn=1, run_length=16)
SHORT_STREAM = Block("stream-10", calls=16, turn=1, run_length=16)
TOOL = Block("tool", calls=1000, turn=25, run_length=1000)
SHORT_RUN = Block("tool", calls=250, turn=10, run_length=1)
# Outside a run: the request takes the same path, and a run's own span would be counted against it.
OTHER_REQUESTS = {
    "on a loopback connection": Block("post", calls=400, turn=4, run_length=0),
    "on a mock transport": Block("post-mock", calls=2000, turn=20, run_length=0),
}


class Row(NamedTuple):
    title: str
    mode: Mode
    block: Block
    target: float | None = None
    peers: tuple[str, ...] = PEERS


ROWS = {
    "chat": Row("chat, content off", TRACES, CHAT, 0.6),
    "content": Row("chat, content on", CONTENT, CHAT, 0.7),
    "stream": Row("stream of 200 chunks", TRACES, STREAM, 0.4),
    "tool": Row("tool", TRACES, TOOL, 1.25),
    "chat-all": Row("chat, everything on", EVERYTHING, CHAT, 0.7, ("official",)),
    "tool-all": Row("tool, everything on", EVERYTHING, TOOL, 1, ("official",)),
    "chat-outside": Row("chat, outside a run", TRACES, CHAT._replace(run_length=0)),
    "tool-outside": Row("tool, outside a run", TRACES, TOOL._replace(run_length=0)),
    "stream-short": Row("stream of 10 chunks", TRACES, SHORT_STREAM),
    "stream-content": Row("stream of 200, content on", CONTENT, STREAM),
    "run": Row("a run of one tool call", TRACES, SHORT_RUN, 1.25),
    "run-all": Row("the same, everything on", EVERYTHING, SHORT_RUN, 1.6, ("official",)),
}


class Start(NamedTuple):
    title: str
    stage: str
    mode: Mode
    target: float | None = None
    peers: tuple[str, ...] = PEERS


# wakeline imports its span exporter and its prices on first use, which the last row shows.
STARTS = (
    Start("import and set-up", "ready", TRACES, 1),
    Start("the same, everything on", "ready", EVERYTHING, 1, ("official",)),
    Start("until a first span is delivered", "delivered", TRACES, 1),
)

OTHER_SHARE = 0.03  # the most that wakeline may add to a request that is not a model's

RUN_LENGTHS = (100, 1_000, 10_000, 100_000)
FLAT = 1.15  # the most that a call in a longer run may cost, as a share of one in the shortest
