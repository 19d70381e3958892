import runpy
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

import wakeline
from tests.oversight.refunds import until
from tests.support.webhooks import SECRET, WebhookReceiver

EXAMPLE = Path(__file__).parents[2] / "examples" / "approval_service.py"


@pytest.fixture
def service(monkeypatch):
    with WebhookReceiver() as receiver:
        monkeypatch.setenv("WEBHOOK_URL", receiver.url)
        monkeypatch.setenv("WEBHOOK_SECRET", SECRET)
        with TestClient(runpy.run_path(str(EXAMPLE))["app"]) as client:
            yield client, receiver
        wakeline.shutdown()


@pytest.mark.parametrize(
    ("approved", "answer"),
    [(True, "Refunded $200.00 on order A-17."), (False, "The refund was declined.")],
)
def test_a_webhook_tells_of_a_request_and_the_run_continues_by_itself(service, approved, answer):
    client, receiver = service
    run_id = client.post("/acme/refunds?order=A-17&amount=250").json()["run_id"]
    [asked] = until(lambda: receiver.data("approval.requested"))
    assert (asked["run_id"], asked["labels"]) == (run_id, {"tenant": "acme"})
    assert [each["id"] for each in client.get("/acme/approvals").json()] == [asked["approval_id"]]
    assert client.get("/globex/approvals").json() == []
    decide = f"/approvals/{asked['approval_id']}?approved={approved}&by=finance&amount=200"
    assert [client.post(decide).status_code for _ in range(2)] == [200, 409]
    until(lambda: client.get(f"/runs/{run_id}").json() == {"status": "completed", "answer": answer})


def test_each_tenant_has_its_own_limit(service):
    client, receiver = service
    tenants = ["acme"] * 4 + ["globex"]
    answers = [client.post(f"/{each}/refunds?order=A-1&amount=5") for each in tenants]
    assert [each.status_code for each in answers] == [200, 200, 200, 429, 200]
    [spent] = until(lambda: receiver.data("limit.spent"))
    assert (spent["name"], spent["key"], spent["used"]) == ("refunds", "acme", 3)
