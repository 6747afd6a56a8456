// Running work, holds, bookings and planned drains, on one axis of time.

import { Axis, fittingReach } from "./axis.js";
import { field, filters, menu } from "./controls.js";
import { cordonTerms, deadlineOf, drainedWords } from "./drains.js";
import { itemName, itemPlace } from "./items.js";
import { paged } from "./pages.js";
import { element, joined, keyed, link, more, plural, section, tag } from "./parts.js";
import { duration, now, period, SPANS } from "./times.js";
import { keptWords } from "./words.js";

const KINDS = ["running", "hold", "eviction", "booking", "drain", "cordon"];

export async function timeline({ tenant, node, kind, span }) {
  const controls = filters(
    field("tenant", "Tenant"), field("node", "Node"),
    menu("kind", "Kind", [["", "everything"], ...KINDS.map((each) => [each, keptWords(each)])]),
    menu("span", "Time ahead", [["", "fit"], ...SPANS]),
  );
  return section("timeline", ["Timeline", controls], await paged("timeline", { tenant, node, kind }, {
    render: (items) => chart(items, Number(span)), size: 40, noun: "work, booking or drain", filters: ["tenant", "node", "kind"],
    empty: "Nothing runs, and nothing is held, booked or planned.",
  }));
}

function chart(items, secondsAhead) {
  const bars = items.map(barOf);
  const axis = new Axis(secondsAhead > 0 ? 1000 * secondsAhead : fittingReach(bars));
  return [element("div", "span scale", element("div"), axis.labels()), items.map((each, i) => row(each, bars[i], axis))];
}

// A row's bar, with its times in milliseconds. A drain shortens the bar only if the request has one instance.
function barOf({ kind, cordon, instances, start_at: start, ends_at: end, drained_at: drained }) {
  const parsed = (moment) => (moment ? Date.parse(moment) : null);
  return {
    runs: kind === "running",
    isUnsure: !start && ["hold", "eviction"].includes(kind),
    start: parsed(start),
    end: parsed(instances === 1 ? drained ?? end : end),
    deadline: cordon ? deadlineOf(cordon) : parsed(drained),
  };
}

function row(each, bar, axis) {
  const { kind, cordon, request } = each;
  const subject = cordon ? ["item" in cordon && `${itemName(cordon)} of `, itemPlace(cordon)] : link("request", request);
  const terms = cordon ? [cordonTerms(cordon)] : [link("tenant", each.tenant), plural(each.instances, "instance"), places(each), ...when(each, bar)];
  const deadline = bar.deadline && bar.deadline <= axis.to && axis.at(bar.deadline, element("i", "deadline"));
  return keyed(JSON.stringify([kind, request ?? cordon]), element(
    "div", "span", element("div", "", tag(keptWords(kind)), " ", subject),
    element("div", "", element("div", "track", axis.gridLines(), extent(kind, bar, axis), deadline), element("small", "", joined(terms))),
  ));
}

function extent(kind, { start, end, isUnsure }, axis) {
  if (start > axis.to) return element("div", `beyond ${kind}`, `in ${duration((start - now()) / 1000)} →`);
  const left = axis.percent(start ?? (isUnsure ? now() : axis.from));
  const goesOn = !end || end > axis.to;
  const made = element("div", `extent ${kind}${goesOn ? " endless" : ""}${isUnsure ? " unsure" : ""}`);
  made.style.left = `min(${left.toFixed(1)}%, 100% - 4px)`;
  made.style.width = `${((end ? axis.percent(end) : 100) - left).toFixed(1)}%`;
  return made;
}

function places({ nodes, nodes_total: nodesTotal, items, items_total: itemsTotal }) {
  const item = (each) => (nodesTotal > 1 && each.id ? `${itemName(each)} of ${each.id}` : itemName(each));
  const where = [
    nodes.length && ["on ", joined(nodes.map((id) => link("node", id)), ", "), more(nodesTotal, nodes.length)],
    items.length && ["with ", items.map(item).join(", "), more(itemsTotal, items.length)],
  ];
  return (nodes.length || items.length) && joined(where, " ");
}

function when({ instances, start_at: start, ends_at: end, drained_at: drained }, { isUnsure }) {
  if (isUnsure) return ["once work with no limit ends"];
  return [period(start, end), drained ? drainedWords(drained, instances) : !end && "no limit"];
}
