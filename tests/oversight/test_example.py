import runpy
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

EXAMPLE = Path(__file__).parents[2] / "examples" / "approval_service.py"


@pytest.mark.parametrize(
    ("approved", "answer"),
    [(True, "Refunded $250.00 on order A-17."), (False, "The refund was declined.")],
)
def test_a_service_blocks_in_one_request_and_continues_in_another(approved, answer):
    with TestClient(runpy.run_path(str(EXAMPLE))["app"]) as client:
        assert client.post("/refunds?order=A-1&amount=5").json()["status"] == "completed"
        blocked = client.post("/refunds?order=A-17&amount=250").json()
        decide = f"/approvals/{blocked['approval_id']}?approved={approved}&by=finance"
        assert client.post(decide).json() == {"status": "completed", "answer": answer}
        assert client.post(decide).status_code == 409
