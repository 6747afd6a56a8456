// Released allocations that keep their grants until their holder confirms that they have stopped.

import { granted } from "./amounts.js";
import { paged } from "./pages.js";
import { element, line, link, section, soft, table } from "./parts.js";
import { time } from "./times.js";

export function handoverWords({ holder, since, overdue }) {
  return `stopping since ${time(since)}${overdue ? ", overdue" : ""}, until its ${holder} confirms`;
}

// The section of stopping allocations for a node, a pool, an id or the whole cell. It is null if there are none.
export async function stoppingSection(of) {
  const render = (items) => table(["Allocation", "Instance", "Node", "Holds", "Since", "To confirm"], items.map(row));
  const list = await paged("stopping", of, { render, size: 10, cursor: "after_stopping" });
  const cure = "If one never confirms, make sure that it has stopped, and run allot confirm with its allocation.";
  return list && section("stopping", "Stopping", list, line(soft(cure)));
}

function row(each) {
  const { allocation, request, index, node, handover: { holder, since, overdue } } = each;
  return [
    allocation, allocation, link("request", request, `${request}/${index}`), link("node", node), granted(each), time(since),
    [`its ${holder}`, overdue && element("span", "warn", " (overdue)")],
  ];
}
