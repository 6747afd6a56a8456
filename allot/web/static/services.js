// The list of services, and one service with its instances, callers and reserved paths.

import { address } from "./address.js";
import { granted } from "./amounts.js";
import { get } from "./api.js";
import { field, filteredBy, filters } from "./controls.js";
import { drainLine } from "./drains.js";
import { instanceLink, noticeLine } from "./instances.js";
import { paths, place } from "./links.js";
import { paged } from "./pages.js";
import { anchor, facts, joined, line, link, more, number, plural, section, soft, table, tag } from "./parts.js";
import { revealing } from "./place.js";
import { outlook } from "./reason.js";
import { localised } from "./times.js";

export async function services({ q }) {
  const row = (each) => [
    each.name, link("service", each.name), link("tenant", each.tenant), each.image, instanceCount(each.instances),
    joined([each.paused && tag("rollout paused", "warn"), each.pending && tag("lacks instances", "warn"), each.waiting_resolves && tag(plural(each.waiting_resolves, "caller"), "warn")], " "),
  ];
  const render = (items) => table(["Service", "Tenant", "Image", "Instances", "Waiting"], items.map(row));
  const list = await paged("services", { q }, { render, noun: "service", filters: ["q"], empty: "There are no services." });
  return section("services", ["Services", filters(field("q", "Part of a name"))], list);
}

function instanceCount(instances) {
  const starting = instances.filter((each) => each.starting).length;
  return [number(instances.length), starting && soft(` (${number(starting)} starting)`)];
}

export async function service({ id, q, allocation }) {
  const [view, instances, callers] = await Promise.all([
    get("service", { name: id, limit: 1 }),
    paged("service", { name: id }, { render: instanceTable, empty: "None runs." }),
    paged("requests", { service: id, q, allocation }, {
      render: callerTable, noun: "caller", filters: ["q", "allocation"], empty: "It has none.", cursor: "after_callers",
    }),
  ]);
  return [
    section("service", `Service ${id}`, about(view)),
    section("instances", "Instances", instances),
    section("callers", ["Callers", filters(field("q", "Part of an id"), field("allocation", "Allocation"))], callers),
  ];
}

function about(view) {
  const waits = (each) => each && [link("request", each.id), " ", joined(outlook(each), " "), ` ${localised(each.message.split(". ")[0])}`];
  const bounds = [view.min_instances && `at least ${number(view.min_instances)}`, view.max_instances && `at most ${number(view.max_instances)}`];
  return [
    facts([
      ["Tenant", link("tenant", view.tenant)],
      ["Image", view.image],
      ["Instances", joined([number(view.total), ...bounds], ", ")],
      ["Callers each", view.callers_per_instance && `up to ${number(view.callers_per_instance)}`],
      ["Rollout", view.paused && [tag("paused", "warn"), ` ${view.paused}`]],
      ["Unavailable", view.unavailable && `${number(view.unavailable)} of at most ${number(view.max_unavailable)}`],
      ["Lacks instances", waits(view.pending)],
      ["Callers waiting", view.waiting_resolves && [`${number(view.waiting_resolves)}; first is `, waits(view.first_waiting)]],
    ]),
    line(anchor("Links with reservations", address("links", { reserved: 1 }))),
  ];
}

function instanceTable(instances) {
  const states = (each) => [
    each.starting && "starting", each.outdated && "outdated", each.borrowed && "borrowed", each.node_down && "its node is down",
    each.avoided_by && `avoided by ${plural(each.avoided_by, "caller")}`,
  ].filter(Boolean).map((text) => tag(text, "warn"));
  return table(["Instance", "Node", "Image", "Holds", "Callers", "Reserved paths"], instances.map((each) => [
    each.allocation, [instanceName(each), " ", joined(states(each), " "), each.notice && noticeLine(each.notice), drainLine(each)],
    link("node", each.node), each.image, granted(each), callerCount(each),
    [paths([...each.reserved, ...each.callers_reserved]), more(each.callers_reserved_total, each.callers_reserved.length)],
  ]));
}

// Events name an instance by its allocation, and the other views by its index, so both are given.
const instanceName = (each) => [instanceLink(each), soft(` (allocation ${each.allocation})`)];

function callerCount({ allocation, resolves, awaited_by: waiting }) {
  if (!resolves) return "0";
  const counts = [resolves > waiting && `${number(resolves - waiting)} served`, waiting && `${number(waiting)} waiting`];
  return revealing(anchor(counts.filter(Boolean).join(", "), filteredBy({ allocation, q: null })), "callers");
}

function callerTable(resolves) {
  const status = (each) => {
    if (each.status === "resolved") return "served";
    return tag(each.allocation ? "waits for its instance to start" : "waits for an instance", "warn");
  };
  return table(["Caller", "From", "Status", "Instance", "Node", "Reserves"], resolves.map((each) => [
    each.id, link("request", each.id), each.from && place(each.from), status(each),
    each.allocation && instanceName({ ...each, request: `service:${each.service}` }),
    each.nodes.map((id) => link("node", id)), paths(each.reserved),
  ]));
}
