"""What the workers import. Nothing here flushes."""

import os
import signal

from celery import Celery

import wakeline

wakeline.instrument(prices={"m": {"input": 10, "output": 10}})
app = Celery("jobs", broker=os.environ["BROKER"])


def answer(parent, ending):
    with wakeline.context(parent_run_id=parent), wakeline.agent(ending):
        with wakeline.model("m") as call:
            call.usage(input=600, output=400)
        with wakeline.tool("look_up"):
            pass
        if ending == "raises":
            raise ValueError
        if ending == "killed":
            wakeline.flush()
            os.kill(os.getpid(), signal.SIGKILL)


app.task(name="answer")(answer)
