"""What `submit`, `quota` and `apply` say of an answer that only the scheduler can give."""

import json

from tests.support.cell import allocate, eventually, node


def waiting_submit(cell, *flags):
    submit = cell.start("submit", "a", "-r", "cpu=1", "--until-placed", *flags)
    submit.wait_for(lambda: "stays queued" in submit.output)
    return submit


def test_a_rejected_event_is_not_called_applied(served):
    served.apply({"type": "quota", "tenant": "ml", "limits": {"gpu": 2}}, allocate("a"))
    events = [allocate("b"), allocate("a") | {"tenant": "other"}]

    whole = served.run("quota", "ml", "--update", "--guaranteed", "gpu=4", code=4)
    part = served.run("apply", "-", stdin=json.dumps(events), code=4)

    assert whole.startswith("rejected an event: guaranteed.gpu: 4 is over the limit of 2")
    assert part.startswith("applied 2 allocate, except for 1:\nrejected a: tenant")


def test_until_placed_names_an_instance_that_has_ended(served):
    served.apply(node(cpu=2))
    submit = waiting_submit(served, "-n", "3")

    first = served.expect("placed", "a", index=0)
    served.send({"type": "exited", "allocation": first["allocation"], "ok": True})

    eventually(lambda: submit.exit_code is not None)
    assert submit.exit_code == 0
    assert "placed   a/1 on n1  cpu=1\nplaced   a/2 on n1" in submit.output
    assert "a/0 ended already" in submit.output


def test_until_placed_is_not_rejected_by_its_own_create_only(served):
    submit = waiting_submit(served, "--create-only")

    served.send(node(cpu=1))

    eventually(lambda: submit.exit_code is not None)
    assert submit.exit_code == 0, submit.output
    assert "placed   a/0 on n1" in submit.output


def test_submit_names_what_its_body_drops_and_update_keeps_the_rest(served):
    served.apply(node(cpu=2))
    served.run("submit", "a", "-r", "cpu=1", "--no-preempt", "--meta", "k=v", "--priority", "1")

    updated = served.json("update", "a", "--priority", "2", "--on-failure", "continue")
    again = served.start("submit", "a", "--priority", "2")

    eventually(lambda: again.exit_code == 0)
    assert [each["field"] for each in updated["changes"]] == ["priority", "on_failure"]
    assert "drops on_failure, resources.cpu, preempt, meta.k;" in again.output
