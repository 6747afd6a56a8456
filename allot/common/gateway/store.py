"""Reading a cell's stored keys from the gateway's replica."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

from allot.common.errors import Unavailable
from allot.common.gateway import reads
from allot.common.gateway.address import Address
from allot.common.gateway.connection import Away, Connection
from scheduler.store.errors import StoreAway
from scheduler.store.keys import FORMAT

if TYPE_CHECKING:
    from scheduler.store.snapshot import Snapshot

T = TypeVar("T")


class GatewayStore:
    def __init__(self, address: Address) -> None:
        self._connection = Connection(address)

    async def close(self) -> None:
        await self._connection.close()

    async def field(self, key: str, name: str) -> bytes | None:
        return (await self.fields(key, [name]))[0]

    async def fields(self, key: str, names: Sequence[str]) -> list[bytes | None]:
        # A name from a command line may not be valid UTF-8. No stored field has such a name.
        wanted = [each.encode(errors="replace") for each in names]
        found: dict[bytes, bytes] = {}
        for start in range(0, len(wanted), reads.MOST_NAMES):
            part = [each.decode() for each in wanted[start : start + reads.MOST_NAMES]]
            for fields in (await self._hashes(reads.ReadFields(key, part))).values():
                found |= fields
        return [found.get(each) for each in wanted]

    async def snapshot(self, *, outbox: bool, also: Sequence[str] = ()) -> "Snapshot":
        from scheduler.store.snapshot import of_keys

        if outbox:
            raise ValueError("outbox: only Redis has it")
        return of_keys(await self._hashes(reads.ReadKeys(list(also), state=True)), also)

    async def excerpt(self, request: str) -> None:
        """Returns None, since the gateway serves only the whole cell."""

    async def offsets(self) -> dict[str, int]:
        stored = (await self._hashes(reads.ReadKeys(["offsets"], state=False)))["offsets"]
        return {key.decode(): int(offset) for key, offset in stored.items()}

    async def has_leader(self) -> bool:
        return (await self.status()).is_served

    async def status(self) -> reads.Status:
        return await self._ask(reads.ReadStatus(), reads.Status)

    async def _hashes(self, read: reads.Question) -> dict[str, dict[bytes, bytes]]:
        answer = await self._ask(read, reads.Keys)
        if answer.format > FORMAT:
            problem = f"has storage format {answer.format}, and this Allot reads up to {FORMAT}"
            raise Unavailable(f"{self._connection.name} {problem}; upgrade Allot here")
        return answer.hashes

    async def _ask(self, read: reads.Question, kind: type[T]) -> T:
        try:
            return await self._connection.read(read, kind)
        except Away as error:
            raise StoreAway(str(error)) from None
