import asyncio
import os
import threading

from allot.agent import start_log
from allot.agent.start_log import StartLog
from tests.allot.agent.test_deadlines import until


async def test_starts_share_a_sync_but_none_that_began_before_them(tmp_path, monkeypatch):
    synced, may_end = [], threading.Event()

    def sync_folder(folder):
        synced.append(sorted(os.listdir(folder)))
        may_end.wait(60)

    monkeypatch.setattr(start_log, "sync_folder", sync_folder)
    starts = StartLog(tmp_path)
    together = asyncio.gather(starts.add("a"), starts.add("b"))
    await until(lambda: synced)
    later = asyncio.create_task(starts.add("c"))
    await until(lambda: synced[1:])
    assert (together.done(), later.done()) == (False, False)
    may_end.set()
    await asyncio.gather(together, later)

    assert synced == [["a", "b"], ["a", "b", "c"]]
    assert "c" in StartLog(tmp_path)
