// Tenants: their quotas, guarantees and borrowing, and the work that uses them.

import { address } from "./address.js";
import { amount, gauge, gauges, unitIn } from "./amounts.js";
import { get } from "./api.js";
import { field, filters, paged } from "./controls.js";
import { anchor, element, joined, keyed, line, link, number, section, soft, stacked } from "./parts.js";
import { queuePage } from "./queue.js";
import { runningPage } from "./running.js";
import { trend } from "./trend.js";

export async function tenants({ q }) {
  const article = (view) => keyed(view.tenant, element(
    "article", "", element("div", "title", link("tenant", view.tenant), standing(view)), quota(view),
  ));
  const render = (items, { guarantees }) => [Object.entries(guarantees).map(guarantee), items.map(article)];
  const list = await paged("quotas", { q }, { render, size: 20, empty: q ? "No tenant matches." : "No tenant holds anything." });
  return section("tenants", ["Tenants and quotas", filters(field("q", "Part of a name"))], list);
}

export async function tenant({ id, span }) {
  const [view, overTime, runs, waits] = await Promise.all([
    get("tenant", { name: id }), trend(id, span), runningPage({ tenant: id }), queuePage({ tenant: id }, { cursor: "after_waiting" }),
  ]);
  const elsewhere = ["timeline", "history"].map((name) => anchor(`Its ${name}`, address(name, { tenant: id })));
  return [
    section("tenant", [`Tenant ${id}`, standing(view)], Object.entries(view.overcommitted).map(guarantee), quota(view), line(joined(elsewhere))),
    overTime,
    section("running", "Running", runs),
    waits && section("waiting", "Waiting", waits),
  ];
}

function guarantee([name, { guaranteed, capacity, unit }]) {
  const isOver = guaranteed > capacity;
  const text = `${name}: ${amount(name, guaranteed, unit)} guaranteed, of ${amount(name, capacity, unit)} in the cell`;
  return element("p", isOver ? "warn" : "soft", text, isOver && ", so it is overcommitted");
}

function standing({ parent, share, weight, waiting, max_priority: most }) {
  return soft(joined([
    parent && `under ${parent}`, share !== null && `weight ${number(weight)} · share ${share.toFixed(4)}`,
    waiting && `${number(waiting)} waiting`, most !== null && `priority up to ${most}`,
  ]));
}

function quota(view) {
  const [used, limits, own, borrowed, lent] = ["used", "limits", "guaranteed", "borrowed", "lent"]
    .map((key) => new Map(Object.entries(view[key])));
  const users = (text, resource) => anchor(text, address("running", { tenant: view.tenant, resource }));
  const row = (name) => {
    const [held, limit, unit] = [used.get(name) ?? 0, limits.get(name), unitIn(view.units, name)];
    const [label, plain, figures] = gauge(users(name, name), name, { used: held, capacity: limit, unit });
    if (!own.has(name) && !borrowed.has(name)) return [label, plain, figures];
    const parts = [["guaranteed", own], ["borrowed", borrowed], ["lent", lent]].filter(([, of]) => of.has(name));
    const [mine, taken, given] = [own, borrowed, lent].map((of) => of.get(name) ?? 0);
    const words = parts.map(([word, of]) => `${amount(name, of.get(name), unit)} ${word}`).join(" · ");
    const split = stacked({ own: held - taken, borrowed: taken, lent: given }, Math.max(limit ?? 0, held, mine));
    return [label, element("div", "", split, element("small", "", words)), figures];
  };
  const scoped = ({ name, resource, used: held, limit }) => (
    gauge(users(name, resource), resource, { used: held, capacity: limit, unit: unitIn(view.units, resource) })
  );
  const promised = ({ name, resource, used: held, amount: mine }) => (
    scoped({ name: `${name}, guaranteed`, resource, used: held, limit: mine })
  );
  return gauges([
    gauge(users("instances"), "", { used: view.instances, capacity: view.max_instances }),
    [...new Set([...own.keys(), ...limits.keys(), ...used.keys()])].map(row),
    view.scoped_guarantees.map(promised),
    view.scoped_limits.map(scoped),
  ]);
}
