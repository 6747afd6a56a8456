"""The histogram and the advice as sentences."""

from collections.abc import Iterable, Sequence

import numpy as np

from scheduler.events.errors import clip
from scheduler.explain.advice import MOST_CHANGES, Advice
from scheduler.explain.histogram import Combination, Histogram, NearestMiss
from scheduler.model.entities import Node
from scheduler.model.table import Mask
from scheduler.policy.filter import Filter

_ROWS_TOLD = 3
_FILTERS_TOLD = 4
_OPTIONS_TOLD = 2
_SINGULAR = {"are": "is", "have": "has"}
# What a request waits for, by the part of a filter's name before any colon.
_AWAITED = {
    "resource": "{}",
    "match": "items with one {}",
    "scoped_limit": "room in its limit on {}",
    "strands": "{} that is guaranteed to nobody",
    "held": "held room",
    "booked": "booked room",
    "planned_drain": "the end of a planned drain",
    "ready": "a cordon to end",
    "max_per_node": "a place within max_per_node",
    "spread": "a place within max_skew",
    "bandwidth": "bandwidth to {}",
}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def awaited(names: Iterable[str]) -> str:
    """What is waited for where these filters fail, as in "gpu and memory"."""
    parts = [(name, *name.partition(":")[::2]) for name in names]
    found = [_AWAITED.get(kind, "{1}").format(subject, name) for name, kind, subject in parts]
    return _listed(found)


def _listed(found: Sequence[str]) -> str:
    more = f" and {len(found) - _OPTIONS_TOLD} more" if len(found) > _OPTIONS_TOLD else ""
    return clip(" and ".join(found[:_OPTIONS_TOLD]), 100) + more


def headline(histogram: Histogram, could_serve: Histogram) -> str:
    """What a request waits for among the nodes that could serve it."""
    nodes = could_serve.nodes
    if not nodes:
        return _why_no_node_could(histogram)
    nearest = min(could_serve.combinations, key=lambda each: len(each.names))
    where = "the only node" if nodes == 1 else f"the {nodes:,} nodes"
    return f"it waits for {awaited(nearest.names) or 'its turn'} on {where} that could serve it"


def _why_no_node_could(histogram: Histogram) -> str:
    lasting = histogram.lasting()
    on_all = [each for each, rows in lasting if np.count_nonzero(rows) == histogram.nodes]
    if clauses := [*filter(None, [each.why_no_node_passes() for each in on_all[:_FILTERS_TOLD]])]:
        return ", and ".join(clauses[:_OPTIONS_TOLD])
    told = [_lasting(each, rows) for each, rows in lasting[:_ROWS_TOLD]]
    problem = "no node could serve it, even in an empty cell"
    return f"{problem}: {', and '.join(told)}" if told else problem


def _lasting(failed: Filter, rows: Mask, noun: str = "node") -> str:
    """As in "4 nodes have no gpu"."""
    count, phrase = int(np.count_nonzero(rows)), failed.lasting_refusal(np.flatnonzero(rows))
    return f"{plural(count, noun)} {_singular(phrase) if count == 1 else phrase}"


def need(could_serve: Histogram) -> str:
    """What an instance needs that the nearest of these nodes lack, or "" if it is no amount."""
    nearest = min(could_serve.combinations, key=lambda each: len(each.names), default=None)
    names = nearest.names if nearest else ()
    needs = [each.amount_needed() for name in names for each, _ in could_serve.failures[name]]
    return _listed(needs) if all(needs) else ""


def the_rest(histogram: Histogram, could_serve: Histogram) -> str:
    """Why the other nodes could never serve it, as in "4 other nodes have no gpu"."""
    if not could_serve.nodes or not (rest := histogram.nodes - could_serve.nodes):
        return ""
    if not (lasting := histogram.lasting()):
        return f"{plural(rest, 'other node')} could not serve it in an empty cell"
    failed, rows = lasting[0]
    more = rest - int(np.count_nonzero(rows))
    others = f", and {more:,} more cannot serve it for other reasons" if more else ""
    return _lasting(failed, rows, "other node") + others


def tally(histogram: Histogram) -> str:
    """Sums up the nodes: "0 of 9 nodes fit: 4 lack memory (asked 8GiB, most free 6GiB); ..."."""
    failing = sorted([c for c in histogram.combinations if c.names], key=lambda c: len(c.names))
    told = failing[:_ROWS_TOLD]
    # A filter's figures are given once, for the nodes that miss by the least.
    figures_in = {name: each for each in told[::-1] for name in each.names}
    parts = [_row(histogram, each, figures_in) for each in told]
    if rest := sum(each.nodes for each in failing[_ROWS_TOLD:]):
        parts.append(f"{rest:,} more in other ways")
    summary = f"{histogram.passing:,} of {plural(histogram.nodes, 'node')} fit"
    return f"{summary}: {'; '.join(parts)}" if parts else summary


def offer(advice: Sequence[Advice], wanted: int) -> str:
    """The advice that places all of the `wanted` instances, and then the best that places some."""
    whole = [each.text for each in advice if each.instances >= wanted][:_OPTIONS_TOLD]
    parts = [f"To place it now, {'; or '.join(whole)}"] if whole else []
    if len(whole) < _OPTIONS_TOLD and (some := [a for a in advice if a.instances < wanted]):
        best = max(some, key=lambda each: each.instances)
        parts.append(f"To place {best.instances:,} of its {wanted:,} instances now, {best.text}")
    return ". ".join(parts)


def hints(texts: Sequence[str]) -> str:
    return f"It may help to {'; or to '.join(texts[:_OPTIONS_TOLD])}" if texts else ""


def hint(miss: NearestMiss) -> str:
    """What would make the miss's node pass, with no promise that this places anything."""
    texts = dict.fromkeys([each.text for each in miss.needed().values()])
    return " and ".join(texts) if all(texts) and len(texts) <= MOST_CHANGES else ""


def about_one(failed: Filter, node: Node) -> str:
    """Why one node fails a filter, as in "lacks memory (asked 8GiB, most free 6GiB)"."""
    phrase, figures = failed.refusal(np.array([node.row]))
    return f"{_singular(phrase)} ({figures})" if figures else _singular(phrase)


def sentences(*parts: str) -> str:
    return clip(". ".join(part for part in parts if part), 4000)


def _row(histogram: Histogram, combination: Combination, figures_in: dict[str, Combination]) -> str:
    rows, phrases = histogram.rows(combination), []
    for name in combination.names[:_FILTERS_TOLD]:
        for each, failing in histogram.failures[name]:
            if len(own := rows[failing[rows]]):
                phrase, figures = each.refusal(own)
                phrase = _singular(phrase) if combination.nodes == 1 else phrase
                is_told = figures and figures_in[name] is combination
                phrases.append(f"{phrase} ({figures})" if is_told else phrase)
    if (more := len(combination.names) - _FILTERS_TOLD) > 0:
        phrases.append(f"{more} more")
    return f"{combination.nodes:,} {' and '.join(phrases)}"


def _singular(phrase: str) -> str:
    verb, _, rest = phrase.partition(" ")
    return f"{_SINGULAR.get(verb, verb + 's')} {rest}"
