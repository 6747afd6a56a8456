// Amounts of resources, in words and as bars.

import { bar, element, number, soft, stacked } from "./parts.js";

const powers = (unitsOf) => [5, 4, 3, 2, 1].flatMap(unitsOf);
const UNITS = new Map([
  ["bytes", powers((p) => [[`${"KMGTP"[p - 1]}iB`, 1024 ** p], [`${"KMGTP"[p - 1]}B`, 1000 ** p]])],
  ["metric", powers((p) => [["kMGTP"[p - 1], 1000 ** p]])],
]);

// Formats an amount in the kind of unit that its resource was declared in, as the command line does. It never rounds
// up.
export function amount(resource, value, unit) {
  const size = Math.floor(Math.abs(value));
  const units = UNITS.get(["memory", "disk"].includes(resource) ? "bytes" : unit)?.filter(([, factor]) => factor <= size);
  if (!units?.length) return number(value);
  const hundredths = BigInt(size) * 100n;
  const exact = units.slice(0, 2).find(([, factor]) => hundredths % BigInt(factor) === 0n);
  const [name, factor] = exact ?? units.find(([each]) => each.includes("i")) ?? units[0];
  return `${(Math.sign(value) * Number(hundredths / BigInt(factor))) / 100}${name}`;
}

export const unitIn = (units, name) => (units && Object.hasOwn(units, name) ? units[name] : undefined);

// The three cells of one row: its label, a bar and the figures.
export function gauge(label, resource, { used, capacity: limit, unit, out_of_use: closed }) {
  const isCapped = limit !== undefined && limit !== null;
  return [
    element("span", "", label),
    closed ? stacked({ used, closed }, limit) : isCapped ? bar(used, limit) : soft("no limit"),
    element(
      "span", "", amount(resource, used, unit), isCapped && ` of ${amount(resource, limit, unit)}`,
      closed && element("span", "warn", `, ${number(closed)} out of use`),
    ),
  ];
}

export const gauges = (rows) => element("div", "rows", rows);

export function resourceGauge(name, each, label = name) {
  const deficit = "deficit" in each && element("p", "bad", `deficit ${amount(name, each.deficit, each.unit)}`);
  return [gauges(gauge([label, " ", soft(each.kind)], name, each)), deficit];
}

export function granted({ grants = {}, pools = {} }) {
  const grant = ([name, { items, share, amount: size, unit }]) => {
    if (!items?.length) return `${name}=${amount(name, size ?? 0, unit)}`;
    return `${name}=${items.join(",")}${share ? `:${+share.toPrecision(3)}` : ""}${size ? `(${amount(name, size, unit)})` : ""}`;
  };
  return [...Object.entries(grants), ...Object.entries(pools)].map(grant).join(" ");
}
