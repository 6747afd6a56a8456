// The list of nodes, and one node.

import { address } from "./address.js";
import { amount, resourceGauge } from "./amounts.js";
import { get } from "./api.js";
import { field, filters, menu, paged } from "./controls.js";
import { instanceList, reservationList } from "./instances.js";
import { itemSection } from "./items.js";
import { anchor, chips, element, joined, labelled, line, link, number, section, soft, table, tag } from "./parts.js";
import { stoppingSection } from "./stopping.js";
import { cordonTerms } from "./times.js";

const STATUSES = [["", "any status"], ...["ready", "cordoned", "draining", "down"].map((each) => [each, each])];
const statusTag = (status) => tag(status, { ready: "", down: "bad" }[status] ?? "warn");

export async function nodes({ q, status }) {
  const render = (items) => table(["Node", "Status", "Instances", "In use"], items.map(row));
  const list = await paged("nodes", { q, status }, { render, empty: "No node matches." });
  return section("nodes", ["Nodes", filters(field("q", "Part of an id"), menu("status", "Status", STATUSES))], list);
}

function row({ id, status, cordon, instances, stopping_total: stopping, resources }) {
  const use = Object.entries(resources).map(([name, { used, capacity, unit }]) => (
    `${name} ${amount(name, used, unit)}${capacity === undefined ? "" : ` of ${amount(name, capacity, unit)}`}`
  ));
  const count = [number(instances), stopping && soft(` (${number(stopping)} stopping)`)];
  return [id, link("node", id), [statusTag(status), cordon && ` ${cordonTerms(cordon)}`], count, joined(use)];
}

export async function node({ id, q }) {
  const [view, instances, items, kept, stopping] = await Promise.all([
    get("node", { id }), instanceList({ node: id }, [], "Nothing runs here."), itemSection({ node: id }, q), reservationList({ node: id }),
    stoppingSection({ node: id }),
  ]);
  const closures = [view.cordon, ...view.planned].filter((each) => each && cordonTerms(each));
  return [
    section(
      "node", [id, statusTag(view.status), soft(joined([view.address, view.site, view.machine && `machine ${view.machine}`, view.reports && "confirms its handovers"]))],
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
