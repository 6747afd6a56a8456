// The list of nodes, and one node.

import { address } from "./address.js";
import { amount, resourceGauge } from "./amounts.js";
import { get } from "./api.js";
import { field, filters, menu } from "./controls.js";
import { cordonTerms } from "./drains.js";
import { instanceList, reservationList } from "./instances.js";
import { itemName, itemSection, itemStatus } from "./items.js";
import { paged } from "./pages.js";
import { anchor, chips, element, joined, labelled, line, link, more, number, section, soft, table, tag } from "./parts.js";
import { stoppingSection } from "./stopping.js";
import { time } from "./times.js";

const STATUSES = [["", "any status"], ...["ready", "cordoned", "draining", "down"].map((each) => [each, each])];
const NOTES_SHOWN = 3; // Of a node's planned cordons, and of its items. Its own view has them all.
const statusTag = (status) => tag(status, { ready: "", down: "bad" }[status] ?? "warn");

export async function nodes({ q, status }) {
  const render = (items) => table(["Node", "Status", "Instances", "In use"], items.map(row));
  const list = await paged("nodes", { q, status }, { render, noun: "node", filters: ["q", "status"], empty: "There are no nodes." });
  return section("nodes", ["Nodes", filters(field("q", "Part of an id"), menu("status", "Status", STATUSES))], list);
}

function row(view) {
  const { id, instances, stopping_total: stopping, resources } = view;
  const use = Object.entries(resources).map(([name, { used, capacity, unit, out_of_use: closed }]) => [
    `${name} ${amount(name, used, unit)}${capacity === undefined ? "" : ` of ${amount(name, capacity, unit)}`}`,
    closed && element("span", "warn", `, ${number(closed)} out of use`),
  ]);
  const count = [number(instances), stopping && soft(` (${number(stopping)} stopping)`)];
  return [id, link("node", id), statusCell(view), count, joined(use)];
}

function suspicion(suspect) {
  const pause = suspect.paused_until ? `takes no work until ${time(suspect.paused_until)}` : "tries one instance at a time";
  return element("p", "warn", `Suspect: ${suspect.requests.join(", ")} failed here at once, so it ${pause}. An uncordon clears this.`);
}

function statusCell({ status, suspect, cordon, planned, item_statuses: items, item_statuses_total: itemsTotal }) {
  const notes = (texts, total) => texts.length && element("p", "warn", texts.slice(0, NOTES_SHOWN).join("; "), more(total, NOTES_SHOWN));
  return [
    statusTag(status), cordon && ` ${cordonTerms(cordon)}`, suspect && suspicion(suspect),
    notes(planned.map((each) => `${each.type} ${cordonTerms(each)}`), planned.length),
    notes(items.map((each) => `${itemName(each)}: ${itemStatus(each)}`), itemsTotal),
  ];
}

export async function node({ id, q }) {
  const [view, instances, items, kept, stopping] = await Promise.all([
    get("node", { id }), instanceList({ node: id }, [], "Nothing runs here."), itemSection({ node: id }, q), reservationList({ node: id }),
    stoppingSection({ node: id }),
  ]);
  const closures = [view.cordon, ...view.planned].filter((each) => each && cordonTerms(each));
  return [
    section(
      "node", [id, statusTag(view.status), soft(joined([view.address, view.site, view.machine && `machine ${view.machine}`, view.reports && "confirms its handovers", view.commands !== "refused" && `commands ${view.commands}`]))],
      view.suspect && suspicion(view.suspect),
      closures.map((each) => element("p", "warn", `${each.type} ${cordonTerms(each)}`)),
      chips([...labelled(view.labels), ...view.taints.map((taint) => `taint: ${taint}`)]),
      element("div", "resources", Object.entries(view.resources).map(([name, each]) => resourceGauge(name, each))),
      line(joined(["timeline", "history", "links"].map((name) => anchor(`Its ${name}`, address(name, { node: id }))))),
    ),
    section("instances", "Instances", instances),
    stopping,
    items,
    kept && section("kept", "Kept for later", kept),
  ];
}
