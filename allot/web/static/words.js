// Plain words for the names in the API. A name that is not listed is shown with spaces for its underscores.

const wording = (words) => (name) => (Object.hasOwn(words, name) ? words[name] : name.replaceAll("_", " "));

export const causeWords = wording({
  no_nodes: "no nodes yet",
  no_fit: "no node fits",
  gang: "gang does not fit",
  quota: "at its quota",
  pool: "pool is short",
  awaiting_eviction: "room is being freed",
  handover: "last holder is stopping",
  start_at: "not yet its time",
  booking_conflict: "time is taken",
  would_delay: "would delay others",
  dependency: "waits for a request",
  max_running: "enough run at once",
  max_unavailable: "waits for successors",
  after_waiting: "no alternative counts yet",
  backoff: "delayed after failing",
  node_down: "its node is down",
  max_instances: "service is full",
  starting: "service is starting",
  parked: "set aside",
});

export const END_REASONS = [
  "finished", "failed", "released", "expired", "time_limit", "preempted", "reclaimed", "timed_out", "dependency_failed", "node_lost",
  "drained", "replaced", "scaled_down", "rebalanced", "idle", "gang_broken", "booked", "item_lost", "avoided", "resized", "suspended",
];

export const endWords = wording({
  time_limit: "reached its time limit",
  expired: "its ttl passed",
  booked: "gave way to a booking",
  gang_broken: "its gang broke",
  dependency_failed: "a dependency failed",
});

export const keptWords = wording({ eviction: "being freed" });

const FILTERS = new Map(Object.entries({
  ready: () => "down, cordoned or draining",
  held: () => "held for another request",
  booked: () => "booked",
  planned_drain: () => "due to drain",
  failing: () => "it failed there",
  command: () => "cannot start it",
  max_per_node: () => "has its most per node",
  taint: (name) => `taint ${name}`,
  constraint: (label) => `wrong ${label}`,
  resource: (name) => `lacks ${name}`,
  match: (label) => `items differ in ${label}`,
  scoped_limit: (name) => `quota on this ${name}`,
  strands: (name) => `would strand guaranteed ${name}`,
  spread: (label) => `uneven over ${label}`,
  same: (label) => `in another ${label}`,
  rtt: (target) => `too far from ${target}`,
  bandwidth: (target) => `lacks bandwidth to ${target}`,
}));

// What is wrong with a node that fails this filter.
export function filterWords(name) {
  const [kind, ...subject] = name.split(":");
  return FILTERS.get(kind)?.(subject.join(":")) ?? [kind.replaceAll("_", " "), ...subject].join(" ");
}
