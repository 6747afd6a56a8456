"""Interrupting ordinary code. tests/system/test_leases.py does so with real leases."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from allot.client.interrupts import Interruptible
from allot.common.errors import LeaseInterrupt, LeaseLost
from tests.support.cell import ROOT


def work_for(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def race_the_end_of_the_block():
    random, outcomes = Random(0), set()
    for number in range(200):
        block = Interruptible(LeaseInterrupt)
        try:
            if number % 2:
                block.interrupt(LeaseLost("lost"))
            with block:
                block.interrupt(LeaseLost("lost"))
                work_for(random.choice([0, 0, 0.0002, 0.005]) if number else 60)
            outcomes.add("ended")
        except LeaseLost:
            outcomes.add("interrupted")
        work_for(0.001)
    return outcomes


def test_no_interrupt_lands_outside_its_block():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(race_the_end_of_the_block).result() == {"ended", "interrupted"}
    assert race_the_end_of_the_block() == {"ended", "interrupted"}


TRACED = """
import sys, threading
from tests.allot.test_interrupts import race_the_end_of_the_block, work_for
(thread := threading.Thread(target=race_the_end_of_the_block)).start()
thread.join()
sys.settrace(lambda *_: None)
work_for(0)
"""


def test_a_debugger_still_works_after_an_interrupt():
    assert subprocess.run([sys.executable, "-c", TRACED], cwd=ROOT, timeout=60).returncode == 0


def test_an_outer_loss_does_not_cut_short_the_cleanup_after_an_inner_one():
    outer, inner, steps = Interruptible(LeaseInterrupt), Interruptible(LeaseInterrupt), []

    def hold_inner():
        with inner:
            try:
                inner.interrupt(LeaseLost("inner"))
                time.sleep(60)
            finally:
                outer.interrupt(LeaseLost("outer"))
                work_for(0.1)
                steps.append("cleaned")

    def hold_outer():
        with outer:
            try:
                hold_inner()
            except LeaseLost:
                time.sleep(60)

    with pytest.raises(LeaseLost, match="outer"):
        hold_outer()
    assert steps == ["cleaned"]
