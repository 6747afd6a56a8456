// Cordons and drains in words, and what a drain means for running work.

import { element } from "./parts.js";
import { duration, period, time } from "./times.js";

// When a drain ends the work that is left, in milliseconds. It is null if the drain is over by then.
export function deadlineOf({ start_at: start, until, deadline }) {
  if (typeof deadline !== "number" || !start) return null;
  const moment = Date.parse(start) + 1000 * deadline;
  return until && Date.parse(until) <= moment ? null : moment;
}

export function cordonTerms(cordon) {
  const { start_at: start, until, reason, deadline, let_finish: letFinish } = cordon;
  const moment = deadlineOf(cordon);
  const details = [
    reason, letFinish && "lets work finish",
    typeof deadline === "number" && (moment ? `deadline ${time(moment)}` : `deadline ${duration(deadline)} after its start`),
  ].filter(Boolean).join("; ");
  return [period(start, until), details && `(${details})`].filter(Boolean).join(" ");
}

export function drainedWords(moment, instances) {
  return element("span", "warn", `a drain ends ${instances > 1 ? "one or more of its instances" : "it"} at ${time(moment)}`);
}

// The note on an instance whose node or item drains, or is due to.
export function drainLine({ drain, drained_at: drained, notice, on_drain: onDrain, stays_for: staysFor }) {
  if (!drain) return null;
  const subject = drain.item ? `Its ${drain.pool ?? drain.resource} ${drain.item}` : "Its node";
  const terms = cordonTerms(drain);
  const finishes = drain.let_finish || onDrain === "finish";
  let outcome = finishes ? " It stays until it ends." : " It moves once the drain has begun and it fits elsewhere.";
  if (drained) outcome = ` The drain ends it at ${time(drained)}${finishes ? "" : ", unless it has moved"}.`;
  if (staysFor === "max_unavailable") outcome += " Its move waits for the successor of another instance to start.";
  return element("p", "warn", `${subject} has a drain${terms && ` ${terms}`}.${notice ? "" : outcome}`);
}
