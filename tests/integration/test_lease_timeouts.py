"""A lease's timeouts, on a cell with no scheduler."""

import pytest

from allot import NoAnswer


@pytest.mark.parametrize(("timeout", "answer_timeout"), [(0, None), (None, 0)])
async def test_a_timeout_of_zero_is_a_limit(cell, timeout, answer_timeout):
    async with cell.client() as client:
        with pytest.raises(NoAnswer, match="no answer in 0 s"):
            async with client.lease(timeout=timeout, answer_timeout=answer_timeout):
                pytest.fail("nothing can have granted it")
