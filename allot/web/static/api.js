// Asks the server, with the token if there is one.

import { queryOf } from "./address.js";
import { setClock } from "./times.js";

const PATIENCE_MILLISECONDS = 75_000; // The server gives up on an answer after 60 s, and says so.

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text),
  forget: () => sessionStorage.removeItem("token"),
};

// When the last answer about the cell came, and how old the server's copy of the cell was then.
export const lastAnswer = { at: -Infinity, asOf: null, secondsBehind: 0 };
let round = new AbortController();

// Aborts the last refresh's requests that are still open, because a browser has only six connections to a server.
export function beginRound() {
  round.abort();
  round = new AbortController();
  return round.signal;
}

// A header holds bytes, and `fetch` throws at any other character, such as a curly quote.
function asBytes(text) {
  return String.fromCharCode(...new TextEncoder().encode(text.replace(/\p{Cc}/gu, "")));
}

// Fetches JSON. An error that it throws has the HTTP `status`, which is 0 if no answer came.
export async function request(path, signal) {
  const [sent, askedAt] = [token.get(), performance.now()];
  const headers = sent ? { Authorization: `Bearer ${asBytes(sent)}` } : {};
  let response, body;
  try {
    response = await fetch(path, { headers, signal });
    body = await response.json();
  } catch (cause) {
    throw Object.assign(new Error("no answer came", { cause }), { status: 0 });
  }
  setClock(response.headers.get("Allot-Time"));
  noteFreshness(response.headers, askedAt);
  if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status, sent });
  return body;
}

function noteFreshness(headers, askedAt) {
  const [asOf, at] = [headers.get("Allot-As-Of"), performance.now()];
  if (!asOf) return;
  // The request's own duration is subtracted, because a slow answer does not mean that the server's copy is behind.
  const behind = Date.parse(headers.get("Allot-Time")) - Date.parse(asOf) - (at - askedAt);
  Object.assign(lastAnswer, { at, asOf, secondsBehind: behind / 1000 });
}

export function get(route, params = {}) {
  return request(`api/${route}${queryOf(params)}`, AbortSignal.any([round.signal, AbortSignal.timeout(PATIENCE_MILLISECONDS)]));
}
