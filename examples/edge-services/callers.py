"""Callers at three sites, a broken instance and a new image.

Run it after: allot apply cell.yaml rtt-ms.csv
"""

import asyncio
from contextlib import AsyncExitStack

import allot

SITES = ("dublin", "london", "london", "virginia")


def show(site: str, found: allot.Resolved) -> None:
    url = f"http://{found.address}:{found.grants['port'].items[0]}"
    print(f"  {site:<8}  {url}  {found.rtt_ms:g} ms  {found.image}")


async def main() -> None:
    async with allot.Client() as client, AsyncExitStack() as stack:
        print("Callers share an instance that is near enough, until it is full")
        callers, news = [], asyncio.Event()
        for site in SITES:
            resolver = client.resolver("thumbs", site=site, on_event=lambda _: news.set())
            callers.append(await stack.enter_async_context(resolver))
            show(site, await callers[-1].wait(timeout=30))

        for link in await client.links(reserved=True):
            if link.basis == "measured":
                ends = f"{link.to.site} to {link.from_.site}"
                taken, left = link.reserved_mbps, link.left_mbps
                print(f"From {ends}, {taken:g} Mbps are reserved and {left:g} left")

        print("The caller in virginia finds its instance broken, and gets another")
        show("virginia", await callers[-1].avoid(timeout=30))

        # With agents, each successor must report `started` before it gets its callers.
        print("A new image replaces the instances under their callers")
        service = await client.lookup("thumbs") or {}
        await client.send({"type": "service"} | service | {"image": "thumbs:2"})
        async with asyncio.timeout(30):
            while (images := {(await each.wait()).image for each in callers}) != {"thumbs:2"}:
                await news.wait()
                news.clear()
        print("  images in use:", *images)


asyncio.run(main())
