// Who changed what, and when.

import { address } from "./address.js";
import { get } from "./api.js";
import { field, filters, menu } from "./controls.js";
import { paged } from "./pages.js";
import { anchor, element, line, link, number, section, soft, table } from "./parts.js";
import { duration, fromTyped, time } from "./times.js";

const KINDS = ["quota", "pool", "service", "node", "request"];
const FILTERS = ["name", "kind", "user", "tenant", "since", "until"];

export async function audit({ name, kind, user, tenant, since, until }) {
  const query = { name, kind, user, tenant, since: fromTyped(since, "00:00"), until: fromTyped(until, "23:59:59.999") };
  const render = (items) => table(["Time", "User", "Action", "What", "Change"], items.map(row));
  const [{ kept_for: keptFor }, list] = await Promise.all([
    get("audit", { limit: 1 }), paged("audit", query, { render, noun: "change", filters: FILTERS, empty: "No change is kept." }),
  ]);
  const kept = soft(keptFor ? `kept for up to ${duration(keptFor)}` : "is off (allot serve --keep-history)");
  const controls = filters(
    field("name", "Whole name"), menu("kind", "Kind", [["", "any kind"], ...KINDS.map((each) => [each, each])]),
    field("user", "User"), field("tenant", "Tenant"), field("since", "Since"), field("until", "Until"),
  );
  return section("audit", ["Audit log", kept, controls], list);
}

function row({ number: key, at, user, action, kind, name, item, owner, fields, more_fields: more }) {
  const what = [`${kind} `, link(kind === "quota" ? "tenant" : kind, name), item && ` ${item}`, owner && owner !== user && soft(` of ${owner}`)];
  return [
    String(key), time(at), user ? anchor(user, address("audit", { user })) : soft("not named"), action, what,
    [fields.map(change), more && line(soft(`and ${number(more)} more`))],
  ];
}

function change({ field: name, before, after }) {
  const value = (text) => (text === null ? soft("not set") : element("code", "", text));
  return line(`${name}: `, before !== null && [value(before), " → "], value(after));
}
