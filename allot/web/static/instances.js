// The running instances and the reservations of a request, a node or a pool.

import { granted } from "./amounts.js";
import { drainLine } from "./drains.js";
import { itemName, itemStatus } from "./items.js";
import { paths } from "./links.js";
import { paged } from "./pages.js";
import { element, line, link, number, soft, table, tag } from "./parts.js";
import { period, time } from "./times.js";
import { endWords, keptWords } from "./words.js";

export const instanceLink = ({ request, index }) => link("request", request, `${request}/${index}`);

// `of` selects the instances, as in { node: id }. `explained` has the allocations from /api/why, which also say why
// each was placed on its node.
export function instanceList(of, explained = [], empty = null) {
  const known = new Map(explained.map((each) => [each.allocation, each]));
  const render = (items) => instanceTable(items.map((each) => ({ ...known.get(each.allocation), ...each })));
  return paged("instances", of, { render, empty, cursor: "after_instances" });
}

export function instanceTable(instances) {
  return table(["Instance", "Tenant", "Node", "Holds", "Time", "Notes"], instances.map((each) => [
    each.allocation, [instanceLink(each), each.starting && [" ", tag("starting", "warn")]], each.tenant && link("tenant", each.tenant),
    link("node", each.node), [granted(each), each.borrowed && soft(" (borrowed)")],
    period(each.placed_at, each.drained_at ?? each.ends_at), notes(each),
  ]));
}

export function noticeLine({ reason, by, deadline }) {
  return element("p", "warn", `Has notice: ${endWords(reason)}`, by && [" by ", link("request", by)], `, leaves by ${time(deadline)}`);
}

function notes(instance) {
  const { allocation, fence, holder, alternative, notice, reserved, ranked_by: rankedBy, item_statuses: statuses = [] } = instance;
  const { interrupted_at: interrupted, drained_at: drained } = instance;
  const isInterruptedFirst = interrupted && !notice && !(drained && drained <= interrupted);
  return [
    Number.isInteger(alternative) && line(`Alternative ${alternative}`),
    notice && noticeLine(notice),
    drainLine(instance),
    isInterruptedFirst && element("p", "warn", `A drain or a booking is due to end it at ${time(interrupted)}`),
    statuses.map((each) => element("p", "warn", `${itemName(each)}: ${itemStatus(each)}`)),
    reserved.length && line("Reserves ", paths(reserved)),
    rankedBy && line(soft(`Ranked first by: ${rankedBy}`)),
    line(soft(`Allocation ${allocation}, fence ${fence}${holder === "client" ? ", run by its client" : ""}`)),
  ];
}

export function reservationList(of) {
  const row = (each) => [
    each.position, keptWords(each.purpose), link("request", each.request), link("tenant", each.tenant),
    each.keeps_node ? link("node", each.node) : soft("none"),
    `${each.instances > 1 ? `${number(each.instances)} × ` : ""}${granted(each)}${Number.isInteger(each.alternative) ? ` (alternative ${each.alternative})` : ""}`,
    period(each.start_at, each.ends_at) || "once work with no limit ends",
  ];
  const render = (items) => table(["Kind", "For", "Tenant", "Node", "Keeps", "Time"], items.map(row));
  return paged("reservations", of, { render, cursor: "after_kept" });
}
