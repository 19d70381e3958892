"""Stream an agent's answer to a browser, as server-sent events.

    pip install fastapi uvicorn openai
    uvicorn stream_to_browser:app

The client reads OPENAI_API_KEY and OPENAI_BASE_URL, and MODEL names the model.
"""

import os
from collections.abc import AsyncIterator
from datetime import datetime

from fastapi import FastAPI
from fastapi.responses import HTMLResponse, StreamingResponse
from openai import AsyncOpenAI

import wakeline

wakeline.instrument("stream-to-browser")
app = FastAPI()
client = AsyncOpenAI()


@wakeline.tool
def today() -> str:
    return f"{datetime.now().astimezone():%A %d %B %Y}"


@wakeline.agent("assistant")
async def assistant(question: str) -> str:
    chunks = await client.chat.completions.create(
        model=os.environ.get("MODEL", "gpt-4o-mini"),
        messages=[
            {"role": "system", "content": f"Today is {today()}."},
            {"role": "user", "content": question},
        ],
        stream=True,
        stream_options={"include_usage": True},
    )
    async with chunks:
        return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])


async def server_sent_events(question: str) -> AsyncIterator[str]:
    handle = wakeline.stream(assistant, question)
    try:
        async for event in handle.events:
            yield f"event: {event.kind}\ndata: {event.model_dump_json()}\n\n"
        yield "event: end\ndata: {}\n\n"
    finally:
        handle.cancel()  # the browser has gone, so stop paying for tokens


@app.get("/ask")
async def ask(question: str) -> StreamingResponse:
    return StreamingResponse(
        server_sent_events(question),
        media_type="text/event-stream",
        headers={"Cache-Control": "no-cache", "X-Accel-Buffering": "no"},
    )


@app.get("/", response_class=HTMLResponse)
def page() -> str:
    return """<!doctype html>
<meta charset="utf-8"><title>Ask the assistant</title>
<body style="font: 16px system-ui; max-width: 40rem; margin: 3rem auto">
<form><input name="question" aria-label="Question" size="40" required> <button>Ask</button></form>
<p id="answer" style="white-space: pre-wrap"></p>
<p id="progress" style="color: #666"></p>
<script>
const question = new URLSearchParams(location.search).get("question");
if (question) {
  document.forms[0].question.value = question;
  const source = new EventSource("/ask?" + new URLSearchParams({question}));
  const on = (kind, show) => source.addEventListener(kind, e => show(JSON.parse(e.data).data));
  on("text.delta", data => answer.append(data.text));
  on("tool.started", data => progress.textContent = `Calling ${data.tool}`);
  on("run.completed", data => progress.textContent = `Done: ${data.output_tokens} tokens`);
  on("run.failed", data => progress.textContent = `Failed: ${data.reason}`);
  // Left open, an EventSource would reconnect and so ask again.
  on("end", () => source.close());
  source.onerror = () => source.close();
}
</script>"""
