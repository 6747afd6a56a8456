"""What the page says of a request: why it waits, what befell it, and how it ended."""

import re

from playwright.sync_api import expect

from tests.slow.page.reader import check_view
from tests.support.cell import allocate, node
from tests.support.page import MARKUP, follow, keep, shows, visit

NODES = [node(f"cpu-{i}", cpu=32) for i in range(4)] + [
    node(f"gpu-{i}", cpu=16, gpu=list("0123")) | {"labels": {"model": "A100"}} for i in range(3)
]


def test_a_wait_for_busy_gpus_leads_with_one_sentence(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(*NODES)
    cell.apply(allocate(MARKUP, gpu=4) | {"count": 3, "tenant": "vision", "run_for": "1h"})
    cell.apply(allocate("train", gpu=4))
    page.set_viewport_size({"width": 360, "height": 640})
    visit(page, scheduler, "request", id="train")

    lead = page.locator("#request > .heading + .lead")
    expect(lead).to_contain_text("train waits for a node with 4 free gpu")
    expect(lead).to_contain_text(f"in use by {MARKUP} (tenant vision)")
    expect(lead).to_contain_text(re.compile(r"start (at|by) (tomorrow )?\d\d:\d\d"))
    expect(lead).to_contain_text("only waiting or a higher priority will help")
    expect(lead).to_be_in_viewport(ratio=1)
    shows(page, "#why", f"It waits for {MARKUP} of tenant vision")
    shows(page, "#why", f"held by {MARKUP} of tenant vision")
    check_view(page, "busy")


def test_what_can_never_fit_is_told_what_there_is(cell, page):
    scheduler = cell.serve("--http", "0")
    misspelt = {"constraints": [{"label": "model", "op": "==", "value": "A10O"}]}
    cell.apply(*NODES)
    cell.apply(allocate("big", gpu=8), allocate("plural", gpus=1))
    cell.apply(allocate("misspelt", gpu=1) | misspelt)
    told = {
        "big": "the largest node, gpu-0, has 4",
        "plural": 'did you mean "gpu"?',
        "misspelt": 'did you mean "A100"?',
    }

    for name, words in told.items():
        visit(page, scheduler, "request", id=name)
        shows(page, ".lead", f"{name} cannot start", words)
        misses = page.locator('#why [data-key="Nearest misses"] p > a:first-child')
        expect(misses).to_have_text(["gpu-0", "gpu-1", "gpu-2"])


def test_a_preempted_request_says_so_while_it_waits_and_after(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(gpu=1), allocate("train", gpu=1) | {"preemptible": True})
    cell.expect("placed", "train")
    cell.apply(allocate(MARKUP, gpu=1) | {"priority": 5})
    visit(page, scheduler, "request", id="train")

    shows(page, "#request", "train waits", f"by {MARKUP}.")
    shows(page, "#request", re.compile(r"It was preempted on n1 at \d\d:\d\d"))
    check_view(page, "preempted")
    cell.apply({"type": "release", "id": MARKUP})
    shows(page, "#request", "1 of 1 placed", "It was preempted on n1")
    follow(page, "#request", f"Open {MARKUP}")
    shows(page, "#request h2", MARKUP, "closed")


def test_failed_tasks_are_listed_apart_from_those_that_passed_on_a_retry(cell, page):
    scheduler = cell.serve("--http", "0")
    sweep = {"count": 200, "retries": 1, "on_failure": "continue", "meta": {"note": MARKUP}}
    cell.apply(node(cpu=200), allocate("sweep", cpu=1) | sweep)
    failing, flaky = range(7, 200, 13), (3, 151)

    def placed(count):
        events = [cell.expect("placed", "sweep") for _ in range(count)]
        return {each["index"]: each["allocation"] for each in events}

    def end(allocations, fail):
        exits = [{"allocation": a, "code": int(i in fail)} for i, a in allocations.items()]
        cell.apply(*[{"type": "exited"} | each for each in exits])

    def check_tasks():
        for title, indexes in (("Failed", failing), ("Passed on a retry", flaky)):
            links = page.locator(f'#tasks [data-key="{title}"] a')
            expect(links).to_have_text([str(each) for each in indexes])

    first = placed(200)
    last = {0: first.pop(0)}
    latest = {index: first.pop(index) for index in flaky}  # The page shows only the latest retries.
    end(first, failing)
    end(latest, flaky)
    end(placed(len(failing) + len(flaky)), failing)
    visit(page, scheduler, "request", id="sweep")

    shows(page, "#tasks", "15 in all")
    check_tasks()
    end(last, ())
    shows(page, "#request", "closed", "185 finished, 15 failed")
    shows(page, "#request", "What it asked for", '"count": 200', MARKUP)
    check_tasks()
    retried = page.locator("#instances tr", has_text="sweep/151")
    expect(retried).to_contain_text("passed on a retry")
    expect(retried.locator(".warn")).to_have_count(0)
    check_view(page, "array")
    keep(page, "array")
    follow(page, "#tasks", "7")
    expect(page.locator("#ended tbody td:first-child")).to_have_text(["sweep/7"] * 2)


def test_a_caller_that_awaits_an_instance_is_not_served(cell, page):
    scheduler = cell.serve("--http", "0")
    web = {"type": "service", "name": "web", "image": "web:1", "await_start": True}
    cell.apply(node(cpu=4), web | {"callers_per_instance": 1})
    cell.apply({"type": "resolve", "id": "early", "service": "web"})
    cell.apply({"type": "started", "allocation": cell.expect("placed")["allocation"]})
    cell.expect("resolved", "early")
    cell.apply({"type": "resolve", "id": "late", "service": "web"})
    starting = cell.expect("placed")["allocation"]
    visit(page, scheduler, "service", id="web")

    name = f"service:web/1 (allocation {starting})"
    late = page.locator("#callers tr", has_text="late")
    expect(late).to_contain_text(f"waits for its instance to start{name}")
    expect(page.locator("#callers tr", has_text="early")).to_contain_text("servedservice:web/0")
    shows(page, "#instances", f"{name} starting")
    check_view(page, "callers")
    follow(page, "#instances", "1 waiting")
    expect(page.locator("#callers tbody td:first-child")).to_have_text(["late"])
    follow(page, "#callers", "late")
    shows(page, "#instances", "The instance that it waits for", "service:web/1", starting)
    cell.apply({"type": "started", "allocation": starting})
    shows(page, "#instances", "The instance that serves it")


def test_the_last_lines_of_a_failure_are_shown_as_text(cell, page):
    scheduler = cell.serve("--http", "0")
    cell.apply(node(), allocate("train"))
    failure = {"type": "exited", "code": 3, "output": f"{MARKUP}\n\x1b[31mout of memory"}
    cell.apply(failure | {"allocation": cell.expect("placed", "train")["allocation"]})
    visit(page, scheduler, "request", id="train")
    shown = f"{MARKUP}\n\\x1b[31mout of memory"

    expect(page.locator("#failure .output")).to_have_text(shown)
    cell.apply({"type": "release", "id": "train"})
    expect(page.locator("#instances .output")).to_have_text(shown)
