// A tenant's use over time, against its guarantee.

import { amount } from "./amounts.js";
import { get } from "./api.js";
import { filters, menu } from "./controls.js";
import { element, joined, keyed, line, section, sentence, soft } from "./parts.js";
import { SPANS, time } from "./times.js";

const SPAN_OPTIONS = SPANS.map(([seconds, text]) => [seconds === 3600 ? "" : seconds, text]);

export async function trend(tenant, span) {
  let body;
  try {
    body = charts(await get("trend", { tenant, span }));
  } catch (error) {
    if (![400, 503].includes(error.status)) throw error;
    body = element("p", "warn", sentence(error.message)); // The rest of the view does not depend on it.
  }
  return section("trend", ["Use over time", filters(menu("span", "Over the last", SPAN_OPTIONS))], body);
}

function charts({ since, known_from: knownFrom, resources }) {
  const all = Object.entries(resources);
  if (!all.length) return line(soft("It held nothing in this time."));
  return [
    element("div", "trends", all.map(([name, each]) => chart(name, each, since))),
    element(
      "p", "legend", [["own", "most held at once"], ["borrowed", "above its guarantee"], ["guarantee", "its present guarantee"]]
        .map(([className, text]) => element("span", "", element("i", className), ` ${text}`)),
    ),
    knownFrom && element("p", "warn", `Work that ended before ${time(knownFrom)} is left out.`),
  ];
}

function chart(name, { used, borrowed, guaranteed, unit }, since) {
  const [peak, mostBorrowed] = [Math.max(...used), Math.max(...borrowed)];
  const top = 1.05 * Math.max(peak, guaranteed ?? 0) || 1;
  const y = (value) => 100 - (100 * value) / top;
  const area = (values) => `M0 100${values.map((value, i) => `V${y(value)}H${i + 1}`).join("")}V100Z`;
  const words = [
    `peak ${amount(name, peak, unit)}`, guaranteed !== null && `${amount(name, guaranteed, unit)} guaranteed`,
    mostBorrowed && `up to ${amount(name, mostBorrowed, unit)} borrowed`,
  ];
  const picture = svg("svg", { viewBox: `0 0 ${used.length} 100`, preserveAspectRatio: "none", "aria-hidden": true });
  picture.append(
    svg("path", { class: "borrowed", d: mostBorrowed ? area(used) : "" }),
    svg("path", { class: "own", d: area(used.map((value, i) => value - borrowed[i])) }),
    svg("path", { class: "guarantee", d: guaranteed ? `M0 ${y(guaranteed)}H${used.length}` : "" }),
  );
  return keyed(name, element(
    "figure", "", element("figcaption", "", element("strong", "", name), " ", soft(joined(words))), picture,
    element("div", "axis", soft(time(since)), soft("now")),
  ));
}

function svg(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}
