"""`match`: items that must share a label's value, and the claims that this ties together."""

from collections.abc import Sequence

from msgspec import Struct

from scheduler.events import inbound, limits
from scheduler.events.errors import InvalidEvent, nearest, quote
from scheduler.events.limits import check_length, check_name
from scheduler.specs.claims import Claim


class Match(Struct, frozen=True, cache_hash=True):
    label: str
    members: tuple[int, ...]  # Indexes into `Requirements.all_claims`.
    is_required: bool


def parse_matches(given: list[inbound.Match], claims: Sequence[Claim]) -> tuple[Match, ...]:
    """Required matches come first, those with the most claims leading. Others keep their order."""
    check_length(given, "match", limits.MATCHES)
    found, asked = [], [claim.resource for claim in claims]
    for i, each in enumerate(given):
        field = f"match[{i}]"
        if check_name(each.label, f"{field}.label") == "item.id":
            raise InvalidEvent(f"{field}.label", "no two items have one id; give them a label")
        if not each.resources:
            raise InvalidEvent(f"{field}.resources", "is empty; name a resource or a pool")
        for name in each.resources:
            if name not in asked:
                cure = nearest(name, asked) if asked else "ask for it"
                raise InvalidEvent(f"{field}.resources", f"{quote(name)} is not asked for; {cure}")
        members = tuple([number for number, name in enumerate(asked) if name in each.resources])
        found.append(Match(each.label, members, each.required))
    unique = dict.fromkeys(found)
    return tuple(sorted(unique, key=lambda each: -len(each.members) if each.is_required else 0))


def tied(matches: Sequence[Match]) -> list[tuple[Match, ...]]:
    """Groups the matches, so that no two groups have a claim in common."""
    found: list[tuple[Match, ...]] = []
    for match in matches:
        near = [each for each in found if not set(match.members).isdisjoint(members_of(each))]
        joined = {match}.union(*near)
        found = [each for each in found if each not in near]
        found.append(tuple([each for each in matches if each in joined]))
    return found


def members_of(matches: Sequence[Match]) -> list[int]:
    return sorted({number for each in matches for number in each.members})
