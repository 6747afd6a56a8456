// Search by part of a name.

import { address } from "./address.js";
import { field, filters, menu } from "./controls.js";
import { closedPage, endedPage } from "./history.js";
import { itemName, itemPlace } from "./items.js";
import { paged } from "./pages.js";
import { anchor, element, link, section, table } from "./parts.js";

const KINDS = [["", "everything"], ...["request", "node", "tenant", "pool", "service", "item"].map((each) => [each, `${each}s`])];

export async function search({ q, kind }) {
  const render = (items, page) => [
    table(["Name", "Kind"], items.map(row)),
    page.more && element("p", "warn", "Only 1,000 of each kind are listed. Give more of the name."),
  ];
  const searched = kind === "request" ? "open request" : kind || "open request, node, tenant, pool, service or item";
  const hasClosed = q && (!kind || kind === "request");
  const [open, closed, ended] = await Promise.all([
    q && paged("search", { q, kind }, { render, empty: `No ${searched} has that in its name.` }),
    hasClosed && closedPage({ q }, { cursor: "after_closed", empty: q.includes("/") ? null : "No closed request that is kept has that in its name." }),
    hasClosed && q.includes("/") && endedPage({ q }, { empty: "No ended instance that is kept has that in its name." }),
  ]);
  return [
    section("results", ["Search", filters(field("q", "Part of a name"), menu("kind", "Kind", KINDS))], open),
    closed && section("closed", "Closed requests", closed),
    ended && section("ended", "Ended instances", ended),
  ];
}

function row(match) {
  const { kind, name, pool, id } = match;
  if (kind !== "item") return [`${kind} ${name}`, link(kind, name), kind];
  const where = address(pool ? "pool" : "node", { id: pool ?? id, q: name });
  return [`${where} ${itemName(match)}`, anchor(itemName(match), where), ["item of ", itemPlace(match)]];
}
