// One page of a list, with links to the others, or else the reason why the list is empty.

import { changed, here } from "./address.js";
import { get } from "./api.js";
import { filteredBy } from "./controls.js";
import { anchor, element, joined, keyed, line, number, sentence, soft } from "./parts.js";
import { revealing } from "./place.js";

// These routes' cursors are names or record numbers, from which the previous page cannot be worked out. So the address
// also has a trail, which lists the cursors that led to the page.
const WITH_A_TRAIL = new Set(["nodes", "requests", "running", "quotas", "pools", "services", "links", "closed", "ended", "audit"]);

// `filters` names the parameters of the address that narrow the list, and `noun` what it lists.
// `empty` is the text for an empty list with no filter. Without it, such a list is null.
// `cursor` is the list's parameter in the address.
export async function paged(route, query, { render, empty, noun, filters = [], size = 25, cursor = "after" }) {
  const { params } = here();
  const [after, inUse] = [params[cursor], filters.filter((name) => params[name])];
  const list = (...children) => keyed("list", element("div", "list", children));
  let page;
  try {
    page = await get(route, { ...query, after, limit: size });
  } catch (error) {
    // The rest of the view stays, so that its form can correct the mistake.
    if (error.status !== 400 && !(error.status === 404 && inUse.length)) throw error;
    return list(element("p", "warn", sentence(error.message)), line(clearLink(inUse)));
  }
  if (!page.items.length && !after) {
    if (inUse.length) return list(await noMatch(noun, inUse));
    return empty ? list(line(soft(empty))) : null;
  }
  const body = list(page.items.length ? render(page.items, page) : line(soft("The list has become shorter, and ends before this page.")));
  if (!after && !page.next) return body;
  const steps = (WITH_A_TRAIL.has(route) ? stepsByTrail : stepsByPosition)(page, cursor, size);
  return [pager("pager", "Pages", steps), body, pager("pager-below", "Pages, below the list", steps)];
}

function clearLink(names) {
  const text = names.length ? "Clear the filters" : "Go to the first page";
  return revealing(anchor(text, filteredBy(Object.fromEntries(names.map((name) => [name, null])))));
}

async function noMatch(noun, inUse) {
  const tenant = inUse.includes("tenant") && await get("tenant", { name: here().params.tenant });
  return [
    line(soft(`No ${noun} matches ${inUse.length > 1 ? "these filters" : "this filter"}.`), " ", clearLink(inUse)),
    tenant && !tenant.known && unknownTenant(tenant, (name) => revealing(anchor(name, filteredBy({ tenant: name })))),
  ];
}

// `linkTo` makes a link for a tenant with a similar name.
export function unknownTenant({ tenant, similar }, linkTo) {
  const suggestion = similar.length && [" Did you mean ", joined(similar.map(linkTo), " or "), "?"];
  return element("p", "warn", `No tenant named "${tenant}" has a quota or an open request.`, suggestion);
}

// Each step is the change to the address that leads to that page, or null if there is no such page.
function stepsByPosition({ items, total, next }, cursor, size) {
  const start = Number(here().params[cursor] ?? 0);
  const previous = Math.max(Math.min(start, total) - size, 0);
  return {
    where: items.length && `${number(start + 1)} to ${number(start + items.length)} of ${number(total)}`,
    first: start ? { [cursor]: null } : null,
    previous: start ? { [cursor]: previous || null } : null,
    next: next ? { [cursor]: next } : null,
  };
}

function stepsByTrail({ total, next }, cursor) {
  const [after, trailName] = [here().params[cursor], `${cursor}_trail`];
  const trail = after ? readTrail(here().params[trailName]) : [];
  const to = (cursors) => ({ [cursor]: cursors.at(-1), [trailName]: cursors.length > 1 ? JSON.stringify(cursors.slice(0, -1)) : null });
  return {
    where: [`Page ${number(trail.length + (after ? 2 : 1))}`, total && `${number(total)} in all`].filter(Boolean).join(", "),
    first: after ? to([]) : null,
    previous: after ? to(trail) : null,
    next: next ? to(after ? [...trail, after, next] : [next]) : null,
  };
}

// The trail may not be valid JSON, because an address can be cut short or typed by hand.
function readTrail(text = "[]") {
  try {
    return [JSON.parse(text)].flat().map(String);
  } catch {
    return [];
  }
}

function pager(className, label, { where, first, previous, next }) {
  const step = (text, changes) => {
    const made = revealing(anchor(text, changed(changes ?? {}), text));
    made.ariaDisabled = changes ? null : "true"; // Still a link, so that it keeps the focus.
    return made;
  };
  const made = element("nav", className, where && soft(where), step("First", first), step("Previous", previous), step("Next", next));
  return keyed(className, Object.assign(made, { ariaLabel: label }));
}
