"""Resolves the service from each site. Run it after: allot apply cell.yaml rtt-ms.csv"""

import asyncio

import allot


async def main() -> None:
    async with allot.Client() as client:
        for site in ("dublin", "london", "virginia"):
            answer = await client.resolve("thumbs", site=site, ttl="5m", until_placed=True)
            if found := answer.resolved:
                url = f"http://{found.address}:{found.grants['port'].items[0]}"
                print(site, url, f"{found.rtt_ms:g} ms", "reused" if found.reused else "new")


asyncio.run(main())
