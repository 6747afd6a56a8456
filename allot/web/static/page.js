// Shows the view at the address, and keeps it current. A hidden tab asks for nothing.

import { address, here } from "./address.js";
import { beginRound, get, token } from "./api.js";
import { audit } from "./audit.js";
import { filteredBy } from "./controls.js";
import { history } from "./history.js";
import { cordonedItems } from "./items.js";
import { links } from "./links.js";
import { node, nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { anchor, line, number, plural, section, sentence, sum } from "./parts.js";
import { patch } from "./patch.js";
import { leavePlace, takePlace } from "./place.js";
import { pool, pools } from "./pools.js";
import { request } from "./request.js";
import { running } from "./running.js";
import { search } from "./search.js";
import { service, services } from "./services.js";
import { checkHealth, reportRefreshed, reportRefreshing, setText, showStatus } from "./status.js";
import { tenant, tenants } from "./tenants.js";
import { timeline } from "./timeline.js";

const POLL_MILLISECONDS = 2000;
const LONGEST_PAUSE_MILLISECONDS = 6000;
// Each view takes the address's parameters and a promise of the summary, and returns its sections.
const VIEWS = new Map(Object.entries({
  "": overview, running, timeline, nodes, node, request, items: cordonedItems, tenants, tenant,
  pools, pool, services, service, links, history, audit, search,
}));
const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let shownPlace = null; // The view on the page, as an address with no filters.
let nextRefresh;

async function render({ view, params }, summary) {
  const notFound = (...lines) => section("not-found", "Not found", lines);
  if (!VIEWS.has(view)) return notFound(line(`There is no view "${view}".`));
  try {
    return await VIEWS.get(view)(params, summary);
  } catch (error) {
    if (![400, 404].includes(error.status)) throw error;
    return notFound(line(sentence(error.message)), params.id && line(anchor("Search for this name", address("search", { q: params.id }))));
  }
}

// Only one refresh runs at a time. A new refresh aborts the last one, and schedules the next when it ends.
async function refresh() {
  clearTimeout(nextRefresh);
  const [round, at, hash, began] = [beginRound(), here(), location.hash, performance.now()];
  reportRefreshing();
  const asked = get("summary");
  const [summary, sections] = await Promise.allSettled([asked.then(showCounts), render(at, asked)]);
  if (round.aborted || hash !== location.hash) return;
  // A view that is slow to work out is asked for less often.
  const pause = Math.min(Math.max(POLL_MILLISECONDS, performance.now() - began), LONGEST_PAUSE_MILLISECONDS);
  nextRefresh = setTimeout(() => document.hidden || refresh(), pause);
  for (const { reason } of [summary, sections]) {
    if (reason && reason.status === undefined) reportError(reason); // A fault of the page's own.
  }
  if (!sections.reason) show(at, [sections.value].flat().filter(Boolean));
  else if (shownPlace !== placeOf(at)) showNothing();
  reportRefreshed(summary.reason, summary.reason ? null : sections.reason);
  main.ariaBusy = null;
}

function showCounts({ nodes: counts, allocations, stopping, waiting }) {
  const down = counts.down ? ` (${number(counts.down)} down)` : "";
  setText("counts", [
    plural(sum(Object.values(counts)), "node") + down, plural(allocations, "allocation") + (stopping ? ` (and ${number(stopping)} stopping)` : ""),
    `${number(sum(Object.values(waiting)))} waiting`,
  ].join(" · "));
}

const placeOf = ({ view, params }) => address(view, { id: params.id });

function show(at, sections) {
  const [{ view, params }, isAnotherView] = [at, placeOf(at) !== shownPlace];
  if (isAnotherView) {
    main.replaceChildren(...sections);
    for (const each of document.querySelectorAll("header nav a")) {
      each.ariaCurrent = each.hash === address(view) ? "page" : null;
    }
    document.title = `${params.id ?? (view || "overview")} · Allot`;
  } else {
    patch(main, sections);
  }
  takePlace(isAnotherView && shownPlace !== null);
  shownPlace = placeOf(at);
}

// Clears the page, so that the previous view is not mistaken for the view that failed to load.
function showNothing() {
  main.replaceChildren();
  if (shownPlace !== null) shownPlace = "";
}

function applyFilters(form) {
  const values = [...new FormData(form)].map(([name, value]) => [name, value.trim()]);
  location.hash = filteredBy(Object.fromEntries(values));
}

async function watchHealth() {
  for (;;) {
    if (!document.hidden) await checkHealth();
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
  }
}

addEventListener("hashchange", () => {
  leavePlace();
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
setInterval(showStatus, 1000); // An answer becomes late while nothing happens.
watchHealth();
refresh();
