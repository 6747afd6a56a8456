// How a closed request ended.

import { address } from "./address.js";
import { asked } from "./asked.js";
import { endedTable } from "./history.js";
import { anchor, facts, joined, labelled, line, link, number, section, soft, sum, tag } from "./parts.js";
import { progress } from "./reason.js";
import { taskSection } from "./tasks.js";
import { time } from "./times.js";
import { endWords } from "./words.js";

export function ending(view) {
  const { id, allocations, reason } = view;
  const isCut = sum(view.ends.map((each) => each.allocations)) > allocations.length;
  return [
    section(
      "request", [id, tag("closed"), tag(endWords(reason), reason === "finished" ? "" : "bad")],
      facts([
        ["Tenant", link("tenant", view.tenant)],
        ["User", view.user],
        ["Instances", [number(view.count), progress(view) && `: ${progress(view)}`]],
        ["Opened", view.opened_at && time(view.opened_at)],
        ["Closed", view.closed_at ? time(view.closed_at) : "a moment ago"],
        ["Meta", joined(labelled(view.meta), ", ")],
      ]),
      (view.after ?? []).map(dependency),
      view.body ? asked(view.body) : line(soft("What it asked for was not kept.")),
    ),
    taskSection(view),
    allocations.length && section(
      "instances", "Instances", endedTable(allocations, { passed: view.tasks?.passed_on_retry }),
      isCut && line(anchor("All its instances", address("history", { request: id }))),
    ),
  ];
}

function dependency({ request, on, closed_as: outcome }) {
  return line(`It needed ${on} of `, link("request", request), outcome ? `, which last closed as ${endWords(outcome)}.` : ", which has no outcome.");
}
