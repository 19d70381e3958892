"""A service for many tenants: each has a limit, and approved runs continue by themselves.

    pip install fastapi uvicorn
    export WEBHOOK_URL=https://your.receiver/hook WEBHOOK_SECRET=whsec_$(openssl rand -base64 32)
    uvicorn approval_service:app

    curl -X POST 'localhost:8000/acme/refunds?order=A-17&amount=250'
    curl 'localhost:8000/acme/approvals'
    curl -X POST 'localhost:8000/approvals/APPROVAL_ID?approved=true&by=finance&amount=200'
    curl 'localhost:8000/runs/RUN_ID'

The webhook is told that an approval waits, and when a tenant's limit is spent. The decision may
reach another process, days later, or come from `wakeline approve`. Put your own authentication in
front of these routes: whoever can call them can name any tenant, and approve.
"""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException

import wakeline


@wakeline.tool(approval=wakeline.Approval(when=lambda args: args["amount"] > 100))
def refund(order: str, amount: float) -> str:
    return f"Refunded ${amount:.2f} on order {order}."


@wakeline.agent("refunds")
def handle(job: dict | None = None) -> str:
    # A continued run starts from the top, so it takes its job from the checkpoint.
    if saved := wakeline.current_run().latest_checkpoint:
        job = saved.state
    wakeline.checkpoint(job)
    try:
        answer = refund(**job)
    except wakeline.ApprovalDenied:
        answer = "The refund was declined."
    wakeline.checkpoint({"answer": answer}, name="answered")
    return answer


def carry_on(request: wakeline.ApprovalRequest) -> None:
    with wakeline.context(run_id=request.run_id):  # the run keeps its tenant
        handle()


@asynccontextmanager
async def lifespan(_: FastAPI):
    hook = wakeline.Webhook(os.environ["WEBHOOK_URL"], secret=os.environ["WEBHOOK_SECRET"])
    wakeline.instrument(webhooks=[hook])
    wakeline.set_limit("refunds", per="day", tool_calls=3, each="tenant")
    unsubscribe = wakeline.on_decided(carry_on, agent="refunds")
    yield
    unsubscribe()


app = FastAPI(lifespan=lifespan)


@app.post("/{tenant}/refunds")
def start(tenant: str, order: str, amount: float) -> dict:
    try:
        with wakeline.context(labels={"tenant": tenant}):
            return {"status": "completed", "answer": handle({"order": order, "amount": amount})}
    except wakeline.ApprovalRequired as stop:
        return {"status": "blocked", "run_id": stop.run_id, "approval_id": stop.approval_id}
    except wakeline.BudgetExceeded as stop:
        raise HTTPException(429, str(stop)) from stop


@app.get("/{tenant}/approvals")
def waiting(tenant: str) -> list[wakeline.ApprovalRequest]:
    return wakeline.list_approvals(labels={"tenant": tenant})


@app.post("/approvals/{approval_id}")
def decide(
    approval_id: str, approved: bool, by: str, amount: float | None = None
) -> wakeline.ApprovalRequest:
    try:
        if not approved:
            return wakeline.deny(approval_id, by=by)
        corrected = None if amount is None else {"amount": amount}
        return wakeline.approve(approval_id, by=by, arguments=corrected)
    except wakeline.ApprovalNotFound as error:
        raise HTTPException(404, str(error)) from error
    except wakeline.InvalidTransition as error:
        raise HTTPException(409, str(error)) from error
    except wakeline.ConfigurationError as error:
        raise HTTPException(422, str(error)) from error


@app.get("/runs/{run_id}")
def result(run_id: str) -> dict:
    try:
        found = wakeline.inspect(run_id)
    except wakeline.RunNotFound as error:
        raise HTTPException(404, str(error)) from error
    saved = found.latest_checkpoint
    return {"status": found.run.status, "answer": saved and saved.state.get("answer")}
