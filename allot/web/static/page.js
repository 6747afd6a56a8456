// Shows the view at the address, and keeps it current. A hidden tab asks for nothing.

import { address, changed, here } from "./address.js";
import { get, token } from "./api.js";
import { history } from "./history.js";
import { cordonedItems } from "./items.js";
import { links } from "./links.js";
import { node, nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { element, number, plural, section, sentence, sum } from "./parts.js";
import { patch } from "./patch.js";
import { pool, pools } from "./pools.js";
import { request } from "./request.js";
import { running } from "./running.js";
import { search } from "./search.js";
import { service, services } from "./services.js";
import { checkHealth, report, setText } from "./status.js";
import { tenant, tenants } from "./tenants.js";
import { timeline } from "./timeline.js";

const POLL_MILLISECONDS = 2000;
// Each takes the address's parameters and a promise of the summary, and gives its sections.
const VIEWS = new Map(Object.entries({
  "": overview, running, timeline, nodes, node, request, items: cordonedItems, tenants, tenant,
  pools, pool, services, service, links, history, search,
}));
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let [lastAsked, lastShown, shownPlace] = [0, 0, null];

async function render({ view, params }, summary) {
  const notFound = (text) => section("not-found", "Not found", element("p", "", text));
  if (!VIEWS.has(view)) return notFound(`There is no view "${view}".`);
  try {
    return await VIEWS.get(view)(params, summary);
  } catch (error) {
    if (![400, 404].includes(error.status)) throw error;
    return notFound(sentence(error.message));
  }
}

async function refresh() {
  const [turn, hash, at, asked] = [(lastAsked += 1), location.hash, here(), get("summary")];
  const isWanted = () => turn > lastShown && hash === location.hash;
  try {
    const [summary, sections] = await Promise.all([asked, render(at, asked)]);
    if (!isWanted()) return;
    showCounts(summary);
    show(at, [sections].flat().filter(Boolean));
    report(null);
  } catch (error) {
    if (error.status === undefined) reportError(error); // A fault of the page's own.
    if (!isWanted()) return;
    report(error);
  }
  lastShown = turn;
  main.ariaBusy = null;
}

function showCounts({ nodes: counts, allocations, stopping, waiting }) {
  const down = counts.down ? ` (${number(counts.down)} down)` : "";
  setText("counts", [
    plural(sum(Object.values(counts)), "node") + down, plural(allocations, "allocation") + (stopping ? ` (and ${number(stopping)} stopping)` : ""),
    `${number(sum(Object.values(waiting)))} waiting`,
  ].join(" · "));
}

function show({ view, params }, sections) {
  const place = address(view, { id: params.id });
  if (place === shownPlace) return patch(main, sections);
  main.replaceChildren(...sections);
  for (const each of document.querySelectorAll("header nav a")) {
    each.ariaCurrent = each.hash === address(view) ? "page" : null;
  }
  document.title = `${params.id ?? (view || "overview")} · Allot`;
  if (shownPlace !== null) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  shownPlace = place;
}

// A new filter starts every list from its first page.
function applyFilters(form) {
  const cursors = Object.keys(here().params).filter((name) => name.startsWith("after"));
  location.hash = changed(Object.fromEntries([...cursors.map((name) => [name, null]), ...new FormData(form)]));
}

async function poll(task) {
  for (;;) {
    if (!document.hidden) await task();
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

addEventListener("hashchange", () => {
  main.ariaBusy = "true";
  refresh();
});
addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
main.addEventListener("submit", ({ target }) => applyFilters(target));
main.addEventListener("change", ({ target }) => target.matches("select") && applyFilters(target.form));
byId("skip").addEventListener("click", () => main.focus());
byId("search").addEventListener("submit", () => {
  location.hash = address("search", { q: byId("sought").value.trim() });
});
byId("login").addEventListener("submit", ({ target }) => {
  token.set(byId("token").value.trim());
  target.reset();
  refresh();
});
poll(checkHealth);
poll(refresh);
