// The history of closed requests and ended instances.

import { granted } from "./amounts.js";
import { get } from "./api.js";
import { field, filters, menu } from "./controls.js";
import { instanceLink } from "./instances.js";
import { lastLines } from "./output.js";
import { paged } from "./pages.js";
import { element, joined, line, link, number, section, soft, table, whose } from "./parts.js";
import { progress } from "./reason.js";
import { duration, fromTyped, time } from "./times.js";
import { END_REASONS, endWords } from "./words.js";

const ORDINARY = ["finished", "released", "scaled_down", "idle", "replaced", "resized"];
const outcome = (reason) => element("span", ORDINARY.includes(reason) ? "" : "warn", endWords(reason));
const lasted = (start, end) => start && end && duration((Date.parse(end) - Date.parse(start)) / 1000);
const FILTERS = ["q", "request", "tenant", "user", "node", "reason", "since", "until"];

export async function history({ q, request, tenant, user, node, reason, since, until }) {
  const query = { q, request, tenant, user, reason, since: fromTyped(since, "00:00"), until: fromTyped(until, "23:59:59.999") };
  // Only instances have a node, or a name such as sweep/7.
  const isOfInstances = node || /\/\d+$/.test((q ?? request ?? "").trim());
  const [{ kept_for: keptFor }, requests, instances] = await Promise.all([
    get("closed", { limit: 1 }),
    !node && closedPage(query, isOfInstances ? {} : { filters: FILTERS, empty: "No closed request is kept." }),
    endedPage({ ...query, node }, { filters: FILTERS, empty: "No ended instance is kept." }),
  ]);
  const kept = soft(keptFor ? `kept for up to ${duration(keptFor)}` : "is off (allot serve --keep-history)");
  const controls = filters(
    field("q", "Part of a name"), request ? field("request", "Whole id") : null, field("tenant", "Tenant"), field("user", "User"), field("node", "Node"),
    menu("reason", "Outcome", [["", "any outcome"], ...END_REASONS.map((each) => [each, endWords(each)])]),
    field("since", "Since"), field("until", "Until"),
  );
  const times = "Since and Until take how long ago (2h, 7d), a time today (09:30), or a date (2027-01-05 or 2027-01-05 09:30).";
  const attempts = "Each row is one attempt. A failed task may have passed on a retry, which its request's page says.";
  return [
    section("history", ["History", kept, controls], line(element("small", "", times))),
    requests && section("closed", "Closed requests", requests),
    section("ended", "Ended instances", line(element("small", "", attempts)), instances),
  ];
}

export function closedPage(query, options) {
  return paged("closed", query, { size: 15, render: closedTable, noun: "closed request", ...options });
}

export function endedPage(query, options) {
  return paged("ended", query, { size: 15, render: endedTable, noun: "ended instance", cursor: "after_instances", ...options });
}

function closedTable(records) {
  return table(["Request", "Tenant", "Outcome", "Instances", "Closed", "Open for"], records.map((each) => [
    `${each.request} ${each.closed_at}`, link("request", each.request), whose(each), outcome(each.reason),
    joined([number(each.count), progress(each)], ": "), time(each.closed_at), lasted(each.opened_at, each.closed_at),
  ]));
}

// `passed` has the indexes of the tasks that passed on a retry, where those are known.
export function endedTable(records, { passed = [] } = {}) {
  const how = (each) => [
    each.retried ? soft(passed.includes(each.index) ? "passed on a retry; this attempt " : "ran again; this attempt ", endWords(each.reason)) : outcome(each.reason),
    each.by && [" by ", link("request", each.by)], each.code !== null && `, code ${each.code}`, each.message && soft(` (${each.message})`),
    each.output && lastLines(each.output),
  ];
  return table(["Instance", "Tenant", "Node", "Held", "Outcome", "Ended", "Ran for"], records.map((each) => [
    `${each.allocation} ${each.ended_at}`, instanceLink(each), whose(each), link("node", each.node), granted(each),
    how(each), time(each.ended_at), lasted(each.placed_at, each.ended_at),
  ]));
}
