"""A web service whose agent blocks in one request and is continued in another.

    pip install fastapi uvicorn
    uvicorn approval_service:app

    curl -X POST 'localhost:8000/refunds?order=A-17&amount=250'
    curl -X POST 'localhost:8000/approvals/APPROVAL_ID?approved=true&by=finance'

The two requests may reach different processes, days apart. Put your own authentication in front
of the second route: whoever can call it can approve.
"""

from fastapi import FastAPI, HTTPException

import wakeline

wakeline.instrument()
app = FastAPI()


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
        return refund(**job)
    except wakeline.ApprovalDenied:
        return "The refund was declined."


def attempt(job: dict | None = None, run_id: str | None = None) -> dict:
    try:
        with wakeline.context(run_id=run_id):
            return {"status": "completed", "answer": handle(job)}
    except wakeline.ApprovalRequired as stop:
        return {"status": "blocked", "run_id": stop.run_id, "approval_id": stop.approval_id}


@app.post("/refunds")
def start(order: str, amount: float) -> dict:
    return attempt({"order": order, "amount": amount})


@app.post("/approvals/{approval_id}")
def decide(approval_id: str, approved: bool, by: str) -> dict:
    try:
        request = (wakeline.approve if approved else wakeline.deny)(approval_id, by=by)
        return attempt(run_id=request.run_id)
    except wakeline.ApprovalNotFound as error:
        raise HTTPException(404, str(error)) from error
    except wakeline.InvalidTransition as error:
        raise HTTPException(409, str(error)) from error
