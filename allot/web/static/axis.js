// The timeline's axis: how far it reaches, and its ticks.

import { element, keyed } from "./parts.js";
import { now } from "./times.js";

const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const PAST = 0.25; // How far the axis reaches back, as a part of how far it reaches ahead.
const REACHES = [15 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 3 * DAY, 7 * DAY, 14 * DAY, 30 * DAY];
const STEPS = [5 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 4 * DAY, 7 * DAY];
const MOST_TICKS = 5.5; // As many labels as fit across a phone.
const MOST_STRETCH = 8; // How many times as far as a typical bar's end the axis may reach.

// How far ahead to show, in milliseconds. Times far beyond the typical bar's end are left off the axis,
// since they would squeeze that bar to a sliver. Each bar has its `start`, `end` and whether it `runs`.
export function fittingReach(bars) {
  const ahead = (moments) => moments.filter(Boolean).map((each) => each - now()).filter((each) => each > 0).sort((a, b) => a - b);
  const running = ahead(bars.filter((each) => each.runs).map((each) => each.end));
  const all = ahead(bars.flatMap((each) => [each.start, each.end, each.deadline]));
  const typical = running[Math.floor((running.length - 1) / 2)] ?? all[0] ?? 0;
  const limit = Math.min(MOST_STRETCH * Math.max(typical, REACHES[0] / 2), REACHES.at(-1));
  const furthest = all.findLast((each) => each <= limit) ?? typical;
  return REACHES.find((each) => each >= furthest) ?? REACHES.at(-1);
}

export class Axis {
  constructor(reach) {
    const ahead = Math.min(Math.max(reach, MINUTE), REACHES.at(-1));
    [this.from, this.to] = [now() - PAST * ahead, now() + ahead];
    this.ticks = roundTimes(this.from, this.to);
  }

  percent(moment) {
    return Math.max(Math.min((100 * (moment - this.from)) / (this.to - this.from), 100), 0);
  }

  // Puts an element at a moment.
  at(moment, made) {
    made.style.left = `${this.percent(moment).toFixed(1)}%`;
    return made;
  }

  labels() {
    const hasRoom = (tick) => this.percent(tick) > 4 && this.percent(tick) < 94;
    const label = (tick) => keyed(tick, this.at(tick, element("span", "tick", tickWords(new Date(tick)))));
    return element("div", "ticks", element("span", "now", "now"), this.ticks.filter(hasRoom).map(label));
  }

  gridLines() {
    return this.ticks.map((tick) => this.at(tick, element("i", "grid-line")));
  }
}

// The times of the ticks. They are counted from a local midnight, so that they stay round when summer time begins or
// ends.
function roundTimes(from, to) {
  const step = STEPS.find((each) => (to - from) / each <= MOST_TICKS) ?? STEPS.at(-1);
  const [first, ticks] = [new Date(from), []];
  for (let minutes = 0; ; minutes += step / MINUTE) {
    const tick = new Date(first.getFullYear(), first.getMonth(), first.getDate(), 0, minutes).getTime();
    if (tick > to) return ticks;
    if (tick >= from) ticks.push(tick);
  }
}

function tickWords(date) {
  if (date.getHours() || date.getMinutes()) return date.toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit" });
  return date.toLocaleDateString("en", { month: "short", day: "numeric" });
}
