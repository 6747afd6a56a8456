// Tenants: their quotas, guarantees and borrowing, and the work that uses them.

import { address } from "./address.js";
import { amount, gauge, gauges, unitIn } from "./amounts.js";
import { get } from "./api.js";
import { field, filters } from "./controls.js";
import { paged, unknownTenant } from "./pages.js";
import { anchor, element, joined, keyed, line, link, more, number, plural, section, soft, stacked } from "./parts.js";
import { queuePage } from "./queue.js";
import { runningPage } from "./running.js";
import { exactly } from "./times.js";
import { trend } from "./trend.js";
import { userSection } from "./users.js";

const ANY_TENANT = "*";

export async function tenants({ q }) {
  const render = (items, { guarantees }) => [Object.entries(guarantees).map(guarantee), branches(items)];
  const list = await paged("quotas", { q }, { render, size: 20, noun: "tenant", filters: ["q"], empty: "No tenant has a quota or holds anything." });
  return section("tenants", ["Tenants and quotas", filters(field("q", "Part of a name"))], list);
}

// Nests each tenant under its parent. A tenant whose parent is not on this page is shown at the top level, with its
// parent's name.
function branches(views) {
  const names = new Set(views.map((each) => each.tenant));
  const below = Map.groupBy(views, ({ parent }) => (names.has(parent) ? parent : null));
  const branch = (view) => keyed(view.tenant, element(
    "article", "", element("div", "title", link("tenant", view.tenant), standing(view)), quota(view), terms(view),
    below.has(view.tenant) && keyed("below", element("div", "below", below.get(view.tenant).map(branch))),
  ));
  return below.get(null).map(branch);
}

export async function tenant({ id, span }) {
  const view = await get("tenant", { name: id });
  if (!view.known && !(await hasHistory(id))) {
    return section("not-found", "Not found", unknownTenant(view, (name) => link("tenant", name)), line(anchor("All tenants", address("tenants"))));
  }
  const empty = view.children.length ? "Neither it nor a tenant below it has running work." : "It has no running work.";
  const [overTime, runs, waits] = await Promise.all([
    trend(id, span), runningPage({ tenant: id }, { empty }), queuePage({ tenant: id }, { cursor: "after_waiting" }),
  ]);
  const elsewhere = Object.entries({ timeline: "Its timeline", history: "Its history", audit: "Its audit log" })
    .map(([name, text]) => anchor(text, address(name, { tenant: id })));
  return [
    section(
      "tenant", [`Tenant ${id}`, standing(view)], Object.entries(view.overcommitted).map(guarantee),
      view.known ? quota(view) : line(soft("It has no quota and no open request, but it has work in history.")),
      terms(view), relatives(view), line(joined(elsewhere)),
    ),
    userSection(view),
    overTime,
    section("running", "Running", runs),
    waits && section("waiting", "Waiting", waits),
  ];
}

async function hasHistory(name) {
  const pages = await Promise.all(["closed", "ended"].map((route) => get(route, { tenant: name, limit: 1 })));
  return pages.some((each) => each.items.length);
}

function relatives({ children, children_total: childrenTotal, borrowers, units }) {
  const borrowing = ([resource, { largest, total }]) => {
    const borrower = (each) => [link("tenant", each.tenant), ` (${amount(resource, each.amount, unitIn(units, resource))})`];
    return largest.length && line(`It lends ${resource}, which is borrowed by `, joined(largest.map(borrower), ", "), more(total, largest.length), ".");
  };
  return [
    children.length && line("Tenants below it: ", joined(children.map((name) => link("tenant", name)), ", "), more(childrenTotal, children.length), "."),
    Object.entries(borrowers).map(borrowing),
  ];
}

function guarantee([name, { guaranteed, capacity, unit }]) {
  const isOver = guaranteed > capacity;
  const text = `${name}: ${amount(name, guaranteed, unit)} guaranteed, of ${amount(name, capacity, unit)} in the cell`;
  return element("p", isOver ? "warn" : "soft", text, isOver && ", so it is overcommitted");
}

function terms({ tenant: name, admit, has_default_quota: isDefault, defaults = {}, max_run_for: longest, user_limits: limits = {}, units }) {
  const given = Object.entries(defaults).map(([key, value]) => `${key} ${value}`);
  const each = Object.entries(limits).map(([resource, most]) => `${resource} ${amount(resource, most, unitIn(units, resource))}`);
  const said = [
    name === ANY_TENANT && (admit === false ? "a tenant with no quota is not admitted" : "each tenant with no quota has this one"),
    isDefault && ["has the quota of ", link("tenant", ANY_TENANT)], given.length && `defaults: ${given.join(", ")}`,
    longest && `runs for at most ${exactly(longest)}`, each.length && `each user may hold ${each.join(", ")}`,
  ];
  return said.some(Boolean) && keyed("terms", line(soft(joined(said))));
}

function standing({ tenant: name, parent, share, weight, waiting, max_priority: most, users_total: users }) {
  return soft(joined([
    parent && ["under ", link("tenant", parent)], share !== null && `weight ${number(weight)}`,
    share !== null && name !== ANY_TENANT && `share ${share.toFixed(4)}`, users && link("tenant", name, plural(users, "user")),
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
    const targets = { borrowed: { tenant: view.tenant, resource: name, borrowed: 1 }, lent: { resource: name, borrowed: 1 } };
    const words = joined(parts.map(([word, of]) => {
      const text = `${amount(name, of.get(name), unit)} ${word}`;
      return targets[word] ? anchor(text, address("running", targets[word])) : text;
    }));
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
