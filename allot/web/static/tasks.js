// Which tasks of an array failed, and which passed on a retry.

import { address } from "./address.js";
import { anchor, joined, line, more, number, part, section, soft } from "./parts.js";

const LINKED = 50; // The rest are text, or the keyboard would take too long to get past them.

export function taskSection({ id, tasks }) {
  if (!tasks?.failed_total && !tasks?.passed_on_retry_total) return null;
  const task = (index, i) => (i < LINKED ? anchor(String(index), address("history", { request: `${id}/${index}` })) : String(index));
  const list = (title, indexes, total) => total && part(title, line(`${number(total)} in all: `, joined(indexes.map(task), ", "), more(total, indexes.length)));
  return section(
    "tasks", "Tasks",
    list("Failed", tasks.failed, tasks.failed_total),
    list("Passed on a retry", tasks.passed_on_retry, tasks.passed_on_retry_total),
    line(soft("Each number is a task's index, and leads to its attempts.")),
  );
}
