// The first view: the queue, use by resource, and a map of the nodes.

import { address } from "./address.js";
import { gauge, gauges } from "./amounts.js";
import { get } from "./api.js";
import { filters, menu } from "./controls.js";
import { heatmap } from "./heatmap.js";
import { anchor, column, joined, line, number, section, soft } from "./parts.js";
import { queue } from "./queue.js";
import { stoppingSection } from "./stopping.js";

export async function overview(params, summary) {
  const [{ resources, nodes }, waiting, map, stopping] = await Promise.all([
    summary, queue(params, summary), get("heatmap", { resource: params.resource }), stoppingSection({}),
  ]);
  const use = Object.entries(resources).map(([name, each]) => gauge(anchor(name, address("running", { resource: name })), name, each));
  const colours = [["", "fullest resource"], ...Object.keys(resources).map((name) => [name, name])];
  const statuses = Object.entries(nodes).sort().map(([status, count]) => anchor(`${number(count)} ${status}`, address("nodes", { status })));
  return [
    column(waiting, stopping),
    column(
      section("usage", "Use by resource", use.length ? gauges(use) : soft("No node offers a resource.")),
      section("map", ["Nodes", filters(menu("resource", "Colour by", colours))], line(joined(statuses)), heatmap(map)),
    ),
  ];
}
