"""Which tasks of an array failed, and which passed on a retry."""

from collections.abc import Collection
from heapq import nsmallest

from allot.views.types.why import Tasks
from scheduler.model.entities import Request
from scheduler.model.instances import FAILED, FINISHED

_LISTED = 1000


def tasks(failed: Collection[int], passed_on_retry: Collection[int]) -> Tasks:
    return Tasks(
        failed=nsmallest(_LISTED, failed),
        failed_total=len(failed),
        passed_on_retry=nsmallest(_LISTED, passed_on_retry),
        passed_on_retry_total=len(passed_on_retry),
    )


def tasks_of(request: Request) -> Tasks | None:
    """Returns the failed tasks of an open request, or None if the request is not an array."""
    if request.service or request.body.spec.count == 1:
        return None
    have_failed = request.failures.by_instance if request.failures else {}
    finished = request.instances.in_state(FINISHED)
    passed = [index for index in have_failed if index in finished]
    return tasks(list(request.instances.in_state(FAILED)), passed)
