"""What a reader does on the page, and what must hold of every view."""

import re
import time

from playwright.sync_api import expect

from scheduler.events.durations import timestamp
from tests.support.page import fits_a_phone

HOUR, DAY = 3600, 86_400


def tab_to(page, target):
    for _ in range(80):
        page.keyboard.press("Tab")
        if target.evaluate("each => each === document.activeElement"):
            return
    raise AssertionError(f"Tab does not reach {target}")


def filter_by(page, label, text):
    page.locator("main").get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")
    until_shown(page)


def until_shown(page):
    """Waits until the page shows the view at its address."""
    page.evaluate("new Promise(requestAnimationFrame)")  # A change of address is announced later.
    expect(page.locator("main")).not_to_have_attribute("aria-busy", "true")


def check_view(page, name):
    """The view has no markup from users, shows no missing value, and fits a phone."""
    assert page.locator("img").count() == 0
    assert not re.search(r"undefined|NaN|null|\[object", page.inner_text("main"))
    assert fits_a_phone(page, f"phone-{name}")


def whole_minute_in(seconds):
    return (int(time.time()) + seconds) // 60 * 60


def in_about(seconds):
    return timestamp(whole_minute_in(seconds))


def clock(moment):
    """As the page words a whole minute, less its day."""
    return time.strftime("%H:%M", time.localtime(moment))
