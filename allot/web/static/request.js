// One request or resolve: what it asks, what it has, and why it waits.

import { get } from "./api.js";
import { asked } from "./asked.js";
import { drainedWords } from "./drains.js";
import { ending } from "./ending.js";
import { instanceList, instanceTable, reservationList } from "./instances.js";
import { paths, place } from "./links.js";
import { lastFailure } from "./output.js";
import { element, facts, joined, keyed, labelled, link, more, number, section, tag } from "./parts.js";
import { outlook, progress, reason } from "./reason.js";
import { stoppingSection } from "./stopping.js";
import { taskSection } from "./tasks.js";
import { exactly, localised, time } from "./times.js";

const NODES_SHOWN = 10; // The section of what is kept has them all.

export async function request({ id }) {
  const view = await get("why", { id });
  const stopping = view.stopping_total ? await stoppingSection({ id: view.id }) : null;
  if (view.status === "stopping") return [section("request", [id, tag("stopping")]), stopping];
  if (view.status === "closed") return [...ending(view), stopping];
  let instances, kept;
  try {
    [instances, kept] = await Promise.all([
      view.type === "resolve" ? view.allocations.length && servingInstance(view) : instanceList({ request: view.id }, view.allocations),
      view.reservations_total && reservationList({ request: view.id }),
    ]);
  } catch (error) {
    if (error.status !== 404) throw error; // It has closed meanwhile, as the next refresh will show.
  }
  const { waiting, last_eviction: eviction } = view;
  return [
    section(
      "request", [view.id, tag(view.status), view.locked && tag("lock"), view.suspended && !waiting && tag("suspended", "warn"), waiting && outlook(waiting)],
      waiting && keyed("summary", element("p", "lead", localised(waiting.summary))),
      eviction && keyed("eviction", element("p", waiting ? "warn" : "soft", localised(eviction.message), " ", link("request", eviction.by, `Open ${eviction.by}`))),
      about(view), asked(view.body),
    ),
    waiting && section("why", "Why it waits", reason(waiting, view.unplaced)),
    kept && section("kept", "Kept for it", kept),
    lastFailure(view),
    taskSection(view),
    instances && section("instances", instancesTitle(view), instances),
    stopping,
  ];
}

function servingInstance({ allocations, of_service: service }) {
  return instanceTable(allocations.map((each) => ({ ...each, tenant: service?.tenant })));
}

function instancesTitle({ type, status }) {
  if (type !== "resolve") return "Instances";
  return status === "resolved" ? "The instance that serves it" : "The instance that it waits for";
}

function about(view) {
  const service = view.service ?? view.of_service?.name;
  const holds = view.waiting?.holds ?? [];
  const heldNodes = holds.slice(0, NODES_SHOWN).map((id) => link("node", id));
  const counts = [
    `${number(view.placed)} of ${number(view.count)} placed`, view.borrowed && `${number(view.borrowed)} borrowed`,
    view.evicting && `${number(view.evicting)} with notice`, progress(view),
  ];
  return facts([
    ["Tenant", view.tenant && link("tenant", view.tenant)],
    ["User", view.user],
    ["Priority", String(view.priority)],
    ["Instances", view.type !== "resolve" && joined(counts, ", ")],
    ["Room held on", holds.length && [joined(heldNodes, ", "), more(holds.length, NODES_SHOWN)]],
    ["Service", service && link("service", service)],
    ["Caller", view.from && place(view.from)],
    ["Reserves", paths(view.reserved)],
    ["Run by", view.holder === "client" && "its client, and no agent"],
    ["Retries", String(view.retries ?? "")],
    ["Time limit", view.run_for && exactly(view.run_for)],
    [view.booked ? "Booked from" : "Starts at", view.start_at && time(view.start_at)],
    ["Ends at", view.ends_at && time(view.ends_at)],
    ["Drain", view.drained_at && drainedWords(view.drained_at, view.placed)],
    ["Out at once", view.max_unavailable && `${number(view.unavailable)} of at most ${number(view.max_unavailable)}`],
    ["Moves wait", view.moves_wait],
    ["Runs after", joined((view.after ?? []).map(dependency), ", ")],
    ["Alternatives", joined((view.alternatives ?? []).map(alternative), "; ")],
    ["Its items", joined(askedOfItems(view), "; ")],
    ["Meta", joined(labelled(view.meta), ", ")],
  ]);
}

function dependency({ request: id, on, met }) {
  return [link("request", id), ` (on ${on}${met ? ", met" : ""})`];
}

function alternative({ counts, placed, after_waiting: wait }, index) {
  return `${index}: ${counts ? `${number(placed)} placed` : `counts after a wait of ${exactly(wait)}`}`;
}

function askedOfItems({ match = [], replace_on_item_loss: isReplaced }) {
  const rules = match.map((each) => `${each.resources.join(", ")} ${each.required ? "must" : "should"} have one ${each.label}`);
  return [...rules, isReplaced && "an instance that loses one is placed again"];
}
