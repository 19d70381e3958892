import pytest

import wakeline


def assert_approved_alone(make):
    """An approval for `make(1)` lets an equal value through, and not `make(2)`."""
    send = wakeline.tool("send", approval=True)(lambda value: "sent")
    with wakeline.agent("clerk"):
        with pytest.raises(wakeline.ApprovalRequired) as first:
            send(make(1))
        wakeline.approve(first.value.approval_id)
        with pytest.raises(wakeline.ApprovalRequired) as second:
            send(make(2))
        assert send(make(1)) == "sent"
        wakeline.approve(second.value.approval_id)
        assert send(make(2)) == "sent"
