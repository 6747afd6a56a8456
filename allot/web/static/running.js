// The requests that run, with what they hold.

import { amount } from "./amounts.js";
import { field, filters, menu } from "./controls.js";
import { drainedWords } from "./drains.js";
import { paged } from "./pages.js";
import { joined, link, number, section, soft, table, whose } from "./parts.js";
import { age, time } from "./times.js";

export async function running({ q, tenant, user, resource, borrowed }) {
  const controls = filters(
    field("q", "Part of an id"), field("tenant", "Tenant"), field("user", "User"), field("resource", "Resource"),
    menu("borrowed", "Which", [["", "all work"], ["1", "borrowed work"]]),
  );
  const options = { noun: "running request", filters: ["q", "tenant", "user", "resource", "borrowed"], empty: "Nothing runs." };
  return section("running", ["Running", controls], await runningPage({ q, tenant, user, resource, borrowed }, options));
}

export function runningPage(query, options) {
  const render = (items) => table(["Request", "Tenant", "Priority", "Instances", "Holds in all", "For", "Until"], items.map(row));
  return paged("running", query, { render, ...options });
}

function row({ id, tenant, user, suspended, priority, placed, unplaced, borrowed, held, placed_at: start, ends_at: end, drained_at: drained }) {
  const holds = Object.entries(held).map(([name, each]) => `${name} ${amount(name, each.amount, each.unit)}`);
  return [
    id, link("request", id), whose({ tenant, user }), String(priority),
    joined([number(placed), borrowed && `${number(borrowed)} borrowed`, unplaced && `${number(unplaced)} waiting`, suspended && "suspended"], ", "),
    joined(holds), start && age(start), end || drained ? joined([end && time(end), drained && drainedWords(drained, placed)], ", but ") : soft("no limit"),
  ];
}
