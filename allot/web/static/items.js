// Items: who holds them, and which are out of use, worded as on the command line.

import { amount } from "./amounts.js";
import { field, filters } from "./controls.js";
import { cordonTerms } from "./drains.js";
import { paged } from "./pages.js";
import { element, joined, labelled, link, more, ofTenant, section, soft, table } from "./parts.js";
import { handoverWords } from "./stopping.js";

export const itemName = ({ pool, resource, item }) => `${pool ?? resource} ${item}`;
export const itemPlace = ({ pool, id }) => (pool ? link("pool", pool) : link("node", id));
const itemKey = (each) => JSON.stringify([each.id, itemName(each)]);

export function itemStatus({ status, cordon, cleanups, planned, offered }) {
  return [
    cordon && `${status} ${cordonTerms(cordon)}`,
    ...cleanups.map((each) => `awaits cleanup after ${each.request}/${each.index} (${each.allocation})`),
    ...planned.map((each) => `${each.type} ${cordonTerms(each)}`),
    !offered && "not offered",
  ].filter(Boolean).map((fact) => fact.trim()).join(", ");
}

export async function cordonedItems() {
  const row = (each) => [itemKey(each), itemName(each), itemPlace(each), element("span", "warn", itemStatus(each))];
  return section("items", "Items that are out of use, or due to be", await paged("item-statuses", {}, {
    render: (items) => table(["Item", "Of", "Status"], items.map(row)), empty: "No item is cordoned, draining or being cleaned.",
  }));
}

// The items of a node or a pool, if it has any.
export async function itemSection(of, q) {
  const render = (items) => table(["Item", "Held by", "Status", "Labels"], items.map(itemRow));
  const list = await paged("items", { ...of, q: q?.trim() }, { render, noun: "item", filters: ["q"], cursor: "after_items" });
  return list && section("items", ["Items", filters(field("q", "Part of an id"))], list);
}

function itemRow(each) {
  const { holders, capacity, unit } = each;
  const size = (value) => amount(each.pool ?? each.resource, value, unit);
  const holder = (one) => [
    link("request", one.request, `${one.request}/${one.index}`), one.share < 1 && ` ${one.share}`,
    "amount" in one && ` (${size(one.amount)})`, ofTenant(one), one.borrowed && soft(" borrowed"), one.handover && soft(` (${handoverWords(one.handover)})`),
  ];
  const status = itemStatus(each);
  return [
    itemKey(each), [itemName(each), capacity && soft(` ${size(capacity)}`)],
    [joined(holders.map(holder), ", "), more(each.holders_total, holders.length)],
    status ? element("span", "warn", status) : soft(holders.length ? "in use" : "free"), labelled(each.labels).join(" "),
  ];
}
