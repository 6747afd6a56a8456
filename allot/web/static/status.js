// The scheduler's role in the header, the banner about an outage or stale data, and the note about a slow view.

import { lastAnswer, request, token } from "./api.js";
import { sentence } from "./parts.js";
import { time } from "./times.js";

// A frozen scheduler answers no health check until it resumes. The first unanswered check times out soon, in case only
// that answer was lost. Later checks wait longer, so that they do not pile up in the server.
const FIRST_CHECK_MILLISECONDS = 5000;
const LATER_CHECK_MILLISECONDS = 60_000;
const SILENT_MILLISECONDS = 10_000;
const SLOW_MILLISECONDS = 5000;
const STALE_SECONDS = 5;

const byId = (id) => document.getElementById(id);
const hasPassed = (milliseconds, since) => since !== null && performance.now() - since > milliseconds;
const state = {
  health: null,
  uncheckedSince: null, // When the oldest health check that has had no answer was sent.
  refreshingSince: null,
  failure: null, // Why the last refresh had no summary. Every view needs that, so the server is at fault.
  failuresInARow: 0,
  viewFailure: null, // Why it had a summary, but no view.
  refusal: null,
};

export async function checkHealth() {
  const patience = state.uncheckedSince === null ? FIRST_CHECK_MILLISECONDS : LATER_CHECK_MILLISECONDS;
  state.uncheckedSince ??= performance.now();
  const health = await request("healthz", AbortSignal.timeout(patience)).catch(() => null);
  if (health) Object.assign(state, { health, uncheckedSince: null });
  else if (document.hidden) state.uncheckedSince = null; // No check follows, so the silence proves nothing.
  showStatus();
}

export function reportRefreshing() {
  state.refreshingSince = performance.now();
}

// Records the end of a refresh. `failure` is the error in fetching the summary, and `viewFailure` that of the view.
export function reportRefreshed(failure = null, viewFailure = null) {
  Object.assign(state, { failure, viewFailure, refreshingSince: null, failuresInARow: failure ? state.failuresInARow + 1 : 0 });
  if (!failure) {
    state.refusal = null;
  } else if (failure.status === 401 && failure.sent && failure.sent === token.get()) {
    const hint = /[^ -~]/.test(failure.sent) ? " It has a character that is not ASCII, such as a curly quote." : "";
    state.refusal = `The scheduler refused that token.${hint}`;
    token.forget();
  }
  showStatus();
}

const isSilent = () => hasPassed(SILENT_MILLISECONDS, state.uncheckedSince);
const isUnreachable = () => state.failure?.status === 0 && state.failuresInARow > 1;
const isBehind = () => lastAnswer.secondsBehind > STALE_SECONDS;

// The texts give times and not ages, since a screen reader reads the banner out whenever it changes.
function problem() {
  const { health, failure, refusal } = state;
  const shown = lastAnswer.asOf ? `This is the cell's state at ${time(lastAnswer.asOf)}.` : "";
  if (failure?.status === 401) return refusal ?? "Give this scheduler's token.";
  if (isUnreachable() || (isSilent() && hasPassed(SILENT_MILLISECONDS, lastAnswer.at))) return `The scheduler does not answer. ${shown}`;
  if (failure?.status) return sentence(failure.message);
  return [
    isSilent() && "The scheduler does not answer, so it may be frozen or very busy.",
    !isSilent() && health?.cannot.length && `The scheduler cannot ${health.cannot.join(", or ")}, because its calls to Kafka or Redis fail.`,
    isBehind() && `The page is out of date, because the server is behind in reading Kafka. ${shown}`,
    isSilent() && !isBehind() && "The page shows the last decisions that were made.",
  ].filter(Boolean).join(" ");
}

function note() {
  if (state.viewFailure) return `This view could not be refreshed: ${state.viewFailure.message}. Trying again.`;
  return hasPassed(SLOW_MILLISECONDS, state.refreshingSince) ? "Still waiting for this view's answer." : "";
}

export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

function setMessage(id, text) {
  setText(id, text);
  byId(id).hidden = !text;
}

export function showStatus() {
  const { health, failure, viewFailure } = state;
  const [text, login, isAway] = [problem(), byId("login"), isSilent() || isUnreachable()];
  setMessage("problem", text);
  setMessage("note", text ? "" : note());
  if (health) setText("cell", `cell ${health.cell}`);
  setText("role", isAway ? "no answer" : health?.role ?? "");
  byId("role").classList.toggle("bad", isAway || !health?.ready);
  document.body.classList.toggle("stale", isAway || isBehind() || Boolean(failure?.status || viewFailure));
  const wasHidden = login.hidden;
  login.hidden = failure?.status !== 401;
  if (wasHidden && !login.hidden) byId("token").focus();
}
