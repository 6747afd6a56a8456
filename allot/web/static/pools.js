// The list of pools, and one pool.

import { resourceGauge } from "./amounts.js";
import { get } from "./api.js";
import { field, filters } from "./controls.js";
import { instanceList } from "./instances.js";
import { itemSection } from "./items.js";
import { paged } from "./pages.js";
import { element, link, section } from "./parts.js";
import { stoppingSection } from "./stopping.js";

export async function pools({ q }) {
  const render = (items) => element("div", "resources", items.map((each) => resourceGauge(each.name, each, link("pool", each.name))));
  const list = await paged("pools", { q }, { render, noun: "pool", filters: ["q"], empty: "There are no pools." });
  return section("pools", ["Pools", filters(field("q", "Part of a name"))], list);
}

export async function pool({ id, q }) {
  const [view, holders, items, stopping] = await Promise.all([
    get("pool", { name: id }), instanceList({ pool: id }, [], "Nothing that runs holds any of it."), itemSection({ pool: id }, q),
    stoppingSection({ pool: id }),
  ]);
  return [section("pool", `Pool ${id}`, resourceGauge(id, view)), section("instances", "Holders", holders), stopping, items];
}
