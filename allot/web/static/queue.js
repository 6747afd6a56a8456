// The queue, with the gist of each reason.

import { field, filters, menu } from "./controls.js";
import { paged } from "./pages.js";
import { element, joined, keyed, line, link, number, section, soft, whose } from "./parts.js";
import { outlook, progress } from "./reason.js";
import { age, localised, time } from "./times.js";
import { causeWords } from "./words.js";

export async function queue({ q, tenant, user, cause }, summary) {
  const options = { noun: "waiting request", filters: ["q", "tenant", "user", "cause"], empty: "Nothing waits." };
  const [{ waiting }, list] = await Promise.all([summary, queuePage({ q, tenant, user, cause }, options)]);
  const causes = Object.entries(waiting).sort().map(([name, count]) => [name, `${causeWords(name)} (${number(count)})`]);
  const controls = filters(field("q", "Part of an id"), field("tenant", "Tenant"), field("user", "User"), menu("cause", "Cause", [["", "any cause"], ...causes]));
  return section("waiting", ["Waiting", controls], list);
}

export const queuePage = (query, options) => paged("waiting", query, { size: 10, render: (items) => items.map(row), ...options });

function row(request) {
  const { id, pending, tenant, count, unplaced } = request;
  const details = [
    soft(`waited ${age(request.since)}`), `priority ${request.priority}`, tenant && whose(request),
    count > 1 && `${number(unplaced)} of ${number(count)} unplaced`, progress(request),
    pending?.expected_start && `expected ${time(pending.expected_start)}`,
  ];
  return keyed(id, element(
    "article", "",
    element("div", "title", soft(`${request.position}.`), link("request", id), pending && outlook(pending), soft(joined(details))),
    pending && line(
      element("span", "gist", localised(pending.message.split(". ")[0])), " ",
      request.explained_at && element("small", "", `as of ${age(request.explained_at)} ago`),
    ),
  ));
}
