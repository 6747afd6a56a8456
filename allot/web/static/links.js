// Measured paths between nodes and sites, and the bandwidth that is reserved on them.

import { address } from "./address.js";
import { field, filters, menu } from "./controls.js";
import { paged } from "./pages.js";
import { anchor, element, joined, link, number, section, soft, table } from "./parts.js";
import { duration } from "./times.js";

const METRICS = { rtt_ms: ["round trip", "ms"], bandwidth_mbps: ["bandwidth", "Mbps"] };

export const place = ({ node, site }) => (node ? link("node", node) : anchor(`site ${site}`, address("links", { site })));

export function paths(reserved = []) {
  return joined(reserved.map(({ from, to, mbps }) => [`${number(mbps)} Mbps from `, place(from), " to ", place(to)]), ", ");
}

export async function links({ node, site, reserved }) {
  const controls = filters(field("node", "Node"), field("site", "Site"), menu("reserved", "Which", [["", "all links"], ["1", "with reservations"]]));
  const render = (items) => table(["From", "To", "Measure", "Basis", "Reserved", "Left"], items.map(row));
  return section("links", ["Links", controls], await paged("links", { node, site, reserved }, {
    render, noun: "link", filters: ["node", "site", "reserved"], empty: "There are no links.",
  }));
}

function row({ from, to, metric, value, basis, age, reserved_mbps: reserved, left_mbps: left }) {
  const [name, unit] = METRICS[metric];
  return [
    JSON.stringify([from, to, metric]), place(from), place(to), `${name} ${value === null ? "unknown" : `${number(value)} ${unit}`}`,
    [basis, age !== null && soft(` ${duration(age)} ago`)], reserved && `${number(reserved)} Mbps`,
    left !== null && (left < 0 ? element("span", "bad", `overdrawn by ${number(-left)} Mbps`) : `${number(left)} Mbps`),
  ];
}
