// A node that speaks Allot's protocol over HTTP. It needs Node 18, and no packages.
//
//   export ALLOT_URL=http://127.0.0.1:8080 ALLOT_TOKEN=...    # A token with the role "node".
//   node node.mjs n1 '{"cpu": 4, "phone": ["px1"]}' ./driver.sh
//
// It runs the driver once for each allocation, with the `placed` event in ALLOT_PLACED.
// Unlike `allot agent`, it kills its work when it ends, keeps nothing on disk, and runs no cleanups.
// docs/protocol.md explains each step.

import { spawn } from "node:child_process";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";

const TTL_SECONDS = 30;
const KILL_AFTER_MS = 10_000;
const LONGEST_SILENCE_MS = 15_000; // An idle stream sends its position every few seconds.
// This shell script runs the driver, and kills the driver's process group when its standard input
// closes, as it does when this program ends. So a crash leaves no work running, and after a restart
// this program can safely confirm that the work has stopped.
const LAUNCHER = `exec 3<&0 </dev/null; (trap "" TERM; read _ <&3; kill -KILL 0) & exec "$@" 3<&-`;

const { ALLOT_TOKEN, ...environment } = process.env; // The work must not get the token.
const [id, resources, ...driver] = process.argv.slice(2);
if (!process.env.ALLOT_URL || !ALLOT_TOKEN || driver.length === 0) {
  fail("usage: set ALLOT_URL and ALLOT_TOKEN, and run node.mjs ID RESOURCES DRIVER [ARGUMENT...]");
}
const url = `${process.env.ALLOT_URL.replace(/\/$/, "")}/api/events`;
const authorization = `Bearer ${ALLOT_TOKEN}`;
const machine = hostname();
const announcement = {
  type: "node", id, machine, ttl: TTL_SECONDS, reports: true, resources: JSON.parse(resources),
};

const runs = new Map(); // By allocation. One stays until it is released, so it never starts twice.
let isSynced = false;
let pages = [];
let outbox = Promise.resolve();
let position = null; // The stream's latest id, as EPOCH-SEQ.

function fail(message) {
  console.error(message);
  process.exit(1);
}

// Sending

/** Sends events after all earlier ones. Each is safe to repeat, so a failed call is tried again. */
function send(...events) {
  outbox = outbox.then(async () => {
    while (!(await post(events))) await sleep(1000);
  });
  return outbox;
}

async function post(events) {
  try {
    const response = await fetch(url, {
      method: "POST",
      headers: { authorization, "content-type": "application/json" },
      body: JSON.stringify(events),
      signal: AbortSignal.timeout(10_000),
    });
    await check(response);
    await response.text();
    return true;
  } catch (error) {
    console.error(`cannot send: ${error.message}`);
    return false;
  }
}

/** Throws on a temporary error, and ends the program on a permanent one, such as a bad token. */
async function check(response) {
  if (response.ok) return;
  const problem = `${response.status} ${await response.text()}`;
  if (response.status < 500 && response.status !== 429) fail(problem);
  throw new Error(problem);
}

/** Nothing starts until `assigned` answers, because a `placed` that was missed may be stale. */
function sync() {
  isSynced = false;
  return send(announcement, { type: "sync", id });
}

async function sendHeartbeats() {
  for (;;) {
    await sleep((TTL_SECONDS * 1000) / 3);
    await (isSynced ? send({ type: "heartbeat", id, machine }) : sync());
  }
}

// Following

async function follow() {
  for (;;) {
    const connection = new AbortController();
    const silence = setTimeout(() => connection.abort(), LONGEST_SILENCE_MS);
    try {
      await readStream(connection.signal, silence);
    } catch (error) {
      console.error(`cannot follow: ${error.message}`);
    }
    clearTimeout(silence);
    await sleep(1000);
  }
}

async function readStream(signal, silence) {
  const headers = { authorization, ...(position && { "last-event-id": position }) };
  const response = await fetch(`${url}?node=${encodeURIComponent(id)}`, { headers, signal });
  if (response.status === 410) {
    position = null; // The position is too old, so the next stream starts from now.
    throw new Error(await response.text());
  }
  await check(response);
  sync(); // The headers have come, so the stream's position is fixed and it will have the answer.
  let rest = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    silence.refresh();
    const messages = (rest + text).split("\n\n");
    rest = messages.pop();
    messages.forEach(readMessage);
  }
}

function readMessage(message) {
  const lines = message.split("\n");
  const field = (name) => lines.find((line) => line.startsWith(name))?.slice(name.length);
  const [next, data] = [field("id: ") ?? position, field("data: ")];
  if (position && next.split("-")[0] !== position.split("-")[0]) sync(); // A new epoch.
  position = next;
  if (data) handle(JSON.parse(data));
}

function handle(event) {
  switch (event.type) {
    case "assigned":
      pages = [...pages.slice(0, event.page), event];
      if (event.last && pages.length === event.page + 1) converge();
      break;
    case "placed":
      if (isSynced && event.machine !== machine) sync();
      if (isSynced) place(event);
      break;
    case "evicting":
      signalWork(runs.get(event.allocation), "SIGTERM");
      break;
    case "released":
      release(event.allocation, isSynced && event.handover === "node");
      break;
    case "rejected":
      console.error(`rejected: ${event.error}`);
      if (isSynced && event.machine === machine) sync();
      break;
  }
}

/** Makes what runs match the pages of an `assigned`. */
function converge() {
  const { known, machine: owner, stopping = [] } = pages.at(-1);
  if (owner && owner !== machine) fail(`the machine ${owner} has the node id ${id}`);
  const wanted = new Map(pages.flatMap((page) => page.allocations).map((a) => [a.allocation, a]));
  pages = [];
  for (const allocation of runs.keys()) {
    if (!wanted.has(allocation)) release(allocation, false);
  }
  if (!known || !owner) {
    if (isSynced) sync(); // The node was removed. Otherwise the next heartbeat announces it.
    return;
  }
  isSynced = true;
  for (const allocation of stopping) release(allocation, true);
  for (const placed of wanted.values()) place(placed);
  console.log(`synced with ${wanted.size} allocations`);
}

// Running work

function place(placed) {
  if (placed.holder === "client") return;
  const run = runs.get(placed.allocation);
  if (!run && (placed.started || placed.deadline)) {
    // It ran before this program started, or it is being evicted already.
    send({ type: "exited", allocation: placed.allocation, ok: false, message: "it is not running" });
  } else if (!run) {
    start(placed);
  } else if (!isDeepStrictEqual([run.placed.grants, run.placed.pools], [placed.grants, placed.pools])) {
    stop(run); // A running driver cannot take new grants, so it fails and is placed again.
  } else if (run.report) {
    send(run.report);
  }
}

function start(placed) {
  const { allocation } = placed;
  const child = spawn("sh", ["-c", LAUNCHER, "sh", ...driver], {
    env: { ...environment, ALLOT_PLACED: JSON.stringify(placed), ALLOT_FENCE: placed.fence },
    stdio: ["pipe", "inherit", "inherit"],
    detached: true, // In a process group of its own.
  });
  const run = { placed, child, report: null, killTimer: null, isReleased: false };
  runs.set(allocation, run);
  const report = (fields) => send((run.report = { ...fields, allocation }));
  const ended = (fields) => {
    signalWork(run, "SIGKILL"); // Whatever it left behind may still use the grants.
    clearTimeout(run.killTimer);
    run.child = null;
    if (run.isReleased) runs.delete(allocation);
    report({ type: "exited", ...fields });
  };
  child.on("spawn", () => report({ type: "started" }));
  child.on("error", (error) => ended({ ok: false, message: error.message }));
  child.on("exit", (code) => ended({ ok: code === 0 && !run.killTimer, code }));
}

/** Stops an allocation's work. Its `exited` is the confirmation that frees the grants. */
function release(allocation, mustConfirm) {
  const run = runs.get(allocation);
  if (run?.child) {
    run.isReleased = true;
    stop(run);
    return;
  }
  runs.delete(allocation);
  if (mustConfirm) send({ type: "exited", allocation, ok: false });
}

function stop(run) {
  if (run.killTimer || !run.child) return;
  signalWork(run, "SIGTERM");
  run.killTimer = setTimeout(() => signalWork(run, "SIGKILL"), KILL_AFTER_MS);
}

function signalWork(run, name) {
  try {
    if (run?.child?.pid) process.kill(-run.child.pid, name);
  } catch (error) {
    if (error.code !== "ESRCH") throw error; // ESRCH means that it has ended already.
  }
}

await Promise.all([follow(), sendHeartbeats()]);
