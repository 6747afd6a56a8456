"""Places a request, uses its grant, and releases it. Run it after: allot apply nodes.yaml"""

import asyncio

import allot


async def main() -> None:
    async with allot.Client() as client:
        answer = await client.submit("notebook", resources={"cpu": 2, "gpu": 0.5}, ttl="10m")
        if answer.pending:
            print("waiting:", answer.pending.message)
        for placed in answer.placed:
            print(f"run on {placed.node}, with GPU {placed.grants['gpu'].items[0]}")
        await client.release("notebook")


asyncio.run(main())
