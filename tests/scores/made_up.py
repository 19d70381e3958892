"""Seeded runs of every status, written straight to the store in use."""

import json
import random

from tests.store.support import run_row
from tests.support import internals
from wakeline.scoring.baselines import Ending, PastRun
from wakeline.store import named_scores, run_table, score_tables

STATUSES = {"completed": 80, "failed": 12, "aborted": 3, "paused": 2, "blocked": 2, "running": 1}
# As long as that of a real run, since the time of a scan goes by the rows' size.
SCORES = {"shown": {"score": 1 / 3, "reasons": []}, "trust": [2.9404, 0], "confirmed": [0, 0]}
STATE = json.dumps({"budget": None, "assumed": [0.0, 0], "scores": SCORES})


def store_runs(count, *, agents, cases, nested, remote=0.0, scored=0.0, seed=0):
    """Returns the outcomes by run id, and the scores by name and run id.

    `nested` and `scored` are shares of the runs. `remote` is the share of the nested ones that
    ran in another process. A fifth have an outcome, and one in twenty has an unpriced call.
    """
    draw, rows, outcomes = random.Random(seed), [], {}
    scores = {"help": {}, "Tone": {}}
    for number in range(count):
        run_id = draw.randbytes(16).hex()
        [status] = draw.choices(list(STATUSES), list(STATUSES.values()))
        parent = draw.choice(rows[-3:]) if rows and draw.random() < nested else None
        is_unpriced, cost = draw.random() < 0.05, draw.lognormvariate(-4, 1)
        started_ns = 1_700_000_000 * 10**9 + (seed * count + number) * 10**9
        row = run_row(
            run_id,
            parent_id=parent and parent.id,
            root_id=parent.root_id if parent and draw.random() >= remote else run_id,
            agent=f"agent {draw.randrange(agents)}",
            case_name=str(draw.randrange(cases)) if draw.random() < 0.9 else None,
            status=status,
            reason="crashed" if status == "failed" and draw.random() < 0.2 else None,
            trace_id=run_id,
            span_id=run_id[:16],
            started_ns=started_ns,
            ended_ns=None if status == "running" else started_ns + 10**9,
            seconds=draw.lognormvariate(1, 1),
            cost=cost if draw.random() < 0.7 else None if is_unpriced else 0.0,
            unpriced_calls=int(is_unpriced),
            state=STATE,
        )
        rows.append(row)
        if draw.random() < 0.2:
            outcomes[run_id] = draw.random() < 0.7
        for given in scores.values():
            if draw.random() < scored:
                given[run_id] = round(draw.uniform(-1, 1), 1)
    _write(rows, outcomes, scores)
    return outcomes, scores


def _write(rows, outcomes, scores):
    evidence = [
        PastRun(row.id, row.ended_ns, row.agent, None, row.case_name, False, Ending.CLEAN)
        for row in rows
        if row.status == "completed"
    ]
    judged = [
        (row.id, row.started_ns, row.agent, "", outcomes[row.id], row.started_ns)
        for row in rows
        if row.id in outcomes
    ]
    with internals.store().transaction() as tx:
        run_table.put_many(tx, rows)
        score_tables.put(tx, evidence)
        tx.insert("outcomes (run_id, ended_ns, agent, version, passed, recorded_ns)", judged)
        for name, given in scores.items():
            for run_id, value in given.items():
                named_scores.put(tx, named_scores.ScoreRow(run_id, name, value, None, True))
