// Why a request waits, when it may start, and what would place it.

import { amount } from "./amounts.js";
import { drainedWords } from "./drains.js";
import { bar, chips, element, joined, keyed, line, link, more, number, ofTenant, part, plural, soft, sum, tag } from "./parts.js";
import { handoverWords } from "./stopping.js";
import { duration, localised, time } from "./times.js";
import { causeWords, filterWords } from "./words.js";

export function outlook({ possible, cause }) {
  if (cause === "handover") return [tag(causeWords(cause))];
  return [possible ? tag("not yet", "warn") : tag("never", "bad"), tag(causeWords(cause))];
}

export function progress({ finished, failed, max_running: most }) {
  const counts = [finished && `${number(finished)} finished`, failed && `${number(failed)} failed`, most && `at most ${number(most)} at once`];
  return counts.filter(Boolean).join(", ");
}

export function reason(wait, unplaced) {
  const { advice = [], hints = [], moves = [], nearest } = wait;
  return [
    line(localised(wait.message)),
    line(soft(`Has waited ${duration(wait.seconds)}, number ${number(wait.position)} of ${number(wait.queue)} in the queue.`)),
    keyed("forecast", element("div", "", forecast(wait))),
    advice.length && part("Fixes", advice.map((each) => fix(each, unplaced))),
    hints.length && part("May help", hints.map((text) => line(text))),
    moves.length && part("Moves that would admit it", moves.map(move), line(soft("Allot does not make these moves."))),
    histogram(wait),
    nearest.length && part("Nearest misses", nearest.map(miss)),
  ];
}

// The scheduler verified the advice with exactly these values, so the text is neither rounded nor localised.
function fix({ text, nodes, instances }, unplaced) {
  const effects = [
    nodes > 0 && `opens ${plural(nodes, "node")}`,
    instances < unplaced && `places ${number(instances)} of its ${number(unplaced)} instances`,
  ];
  return line(element("span", "advice", text), " ", soft(joined(effects, ", ")));
}

function move({ request, index, node, to }) {
  return line(link("request", request, `${request}/${index}`), " from ", link("node", node), " to ", link("node", to));
}

function histogram({ blocked, fixes, nodes }) {
  const named = blocked.filter((row) => row.filters.length);
  const rest = nodes - sum(named.map((row) => row.nodes));
  const row = (count, style, label) => [bar(count, nodes, style), element("span", "", plural(count, "node")), label];
  return named.length && part("What stops each node", element(
    "div", "rows chart", named.map((each) => row(each.nodes, "blocked", chips(each.filters.map(filterWords)))),
    rest && row(rest, "", soft(fixes.length ? "the rest" : "pass every filter")),
  ));
}

function forecast(wait) {
  const { expected_start: start, waits_for: work, behind } = wait;
  if (!(start || work.length || behind.length)) return null;
  const leftOut = wait.left_out ? `, leaving out ${number(wait.left_out)} ahead of it` : "";
  let verdict = `No expected start: it depends on ${work.length ? awaitedWords(work) : "requests ahead of it"}.`;
  if (start) verdict = wait.promised ? `Starts by ${time(start)}.` : `May start at ${time(start)} (an estimate${leftOut}).`;
  const leaving = (each) => [link("request", each.request), ofTenant(each), " (", leavingWords(each), ")"];
  const listing = (opening, items, total) => items.length && line(opening, joined(items, ", "), more(total, items.length));
  return [
    line(element("strong", "", verdict)),
    listing("It waits for ", work.map(leaving), wait.waits_for_total),
    listing("It comes after ", behind.map((id) => link("request", id)), wait.behind_total),
  ];
}

function awaitedWords(work) {
  const running = work.filter((each) => !each.handover);
  if (!running.length) return "work that is stopping";
  const endless = running.filter((each) => !each.leaves_at);
  return endless.length && endless.every((each) => each.drained_at) ? "work that only a drain is due to end" : "work with no limit";
}

function leavingWords({ handover, instances, leaves_at: end, drained_at: drained }) {
  if (handover) return handoverWords(handover);
  if (!end && !drained) return "no limit";
  return joined([end && `until ${time(end)}`, drained && drainedWords(drained, instances)], ", but ");
}

function miss({ node, fails }) {
  const holder = (each) => [link("request", each.request), ofTenant(each), ` (${amount(each.resource, each.amount, each.unit)}${each.handover ? ", stopping" : ""})`];
  const problem = ({ problem: text, holders }) => [localised(text), holders.length && [", held by ", joined(holders.map(holder), ", ")]];
  return keyed(node, line(link("node", node), " ", joined(fails.map(problem), "; ")));
}
