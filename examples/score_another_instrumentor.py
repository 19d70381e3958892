"""Score an agent that only OpenInference traces. wakeline patches nothing here.

pip install openai openinference-instrumentation-openai, and set OPENAI_API_KEY.
"""

from openai import OpenAI
from openinference.instrumentation import OITracer, TraceConfig
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider

import wakeline

provider = TracerProvider()
provider.add_span_processor(wakeline.SpanProcessor())
OpenAIInstrumentor().instrument(tracer_provider=provider)
tracer = OITracer(provider.get_tracer("shop"), TraceConfig())


@tracer.tool
def find_order(order_id: str) -> str:
    return "shipped on Monday"


@tracer.agent
def support(order_id: str) -> str | None:
    question = f"Tell the customer that order {order_id} was {find_order(order_id)}."
    messages = [{"role": "user", "content": question}]
    reply = OpenAI().chat.completions.create(model="gpt-4o-mini", messages=messages)
    return reply.choices[0].message.content


support("A-17")
provider.force_flush()

print(wakeline.get_trace("last").pretty())
run = wakeline.inspect("last").run
print(f"risk {run.risk.score:.2f}, trust {run.trust.score:.2f}")
