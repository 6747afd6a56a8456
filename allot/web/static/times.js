// Times in the reader's zone, worded as on the command line. "Now" goes by the scheduler's clock.

const IN_A_MESSAGE = /\b(at|before|by|from|is|until:?) (\d{4}-\d\d-\d\dT[\d:]{8}Z)(?![^\s.,;:)])/g;
const two = (value) => String(value).padStart(2, "0");
const dayOf = (date) => `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
let offset = 0;

export const now = () => Date.now() + offset;

export function setClock(moment) {
  if (moment) offset = Date.parse(moment) - Date.now();
}

export function duration(seconds) {
  for (const [size, unit] of [[86400, "d"], [3600, "h"], [60, "m"]]) {
    if (seconds >= size) return `${Math.floor(seconds / size)}${unit}`;
  }
  return `${Math.max(Math.floor(seconds), 0)}s`;
}

export const age = (moment) => duration((now() - Date.parse(moment)) / 1000);

export function time(moment) {
  const [date, next] = [new Date(moment), new Date(now())];
  if (Number.isNaN(date.getTime())) return moment;
  const today = dayOf(next);
  next.setDate(next.getDate() + 1);
  const day = { [today]: "", [dayOf(next)]: "tomorrow " }[dayOf(date)] ?? `${dayOf(date)} `;
  return `${day}${two(date.getHours())}:${two(date.getMinutes())}${date.getSeconds() ? `:${two(date.getSeconds())}` : ""}`;
}

export const localised = (message) => message.replace(IN_A_MESSAGE, (_, word, moment) => `${word} ${time(moment)}`);

export const period = (start, until) => [start && `from ${time(start)}`, until && `until ${time(until)}`].filter(Boolean).join(" ");

// A date or a time of day that the reader typed, as RFC 3339. Any other text, such as "2h", is for the server to read.
// `timeOfDay` completes a date that has no time.
export function fromTyped(text, timeOfDay) {
  const [, day, clock] = text?.match(/^(\d{4}-\d\d-\d\d)?[ T]?(\d\d?:\d\d(?::\d\d)?)?$/) ?? [];
  if (!day && !clock) return text;
  const date = new Date(`${day ?? dayOf(new Date(now()))}T${clock?.replace(/^\d:/, "0$&") ?? timeOfDay}`);
  return Number.isNaN(date.getTime()) ? text : date.toISOString();
}

export const SPANS = [[900, "15 minutes"], [3600, "1 hour"], [21600, "6 hours"], [86400, "1 day"], [604800, "7 days"], [2592000, "30 days"]];

export function exactly(seconds) {
  const unit = [86400, 3600, 60].find((size) => seconds >= size) ?? 1;
  const rest = Math.floor(seconds % unit);
  return rest ? `${duration(seconds)} ${exactly(rest)}` : duration(seconds);
}
