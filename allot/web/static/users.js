// What each user holds in one tenant.

import { address } from "./address.js";
import { amount, unitIn } from "./amounts.js";
import { anchor, joined, line, number, section, soft, table } from "./parts.js";

export function userSection(view) {
  const { users = [], users_total: total } = view;
  return users.length && section(
    "users", "Users", table(["User", "Instances", "Waiting", "Holds"], users.map((each) => row(view, each))),
    total > users.length && line(soft(`These are the ${users.length} that hold most, of ${number(total)}.`)),
  );
}

function row({ units, user_limits: given = {} }, { user, instances, waiting, used }) {
  const limits = new Map(Object.entries(given));
  const held = ([name, value]) => {
    const shown = (size) => amount(name, size, unitIn(units, name));
    return `${name} ${shown(value)}${limits.has(name) ? ` of ${shown(limits.get(name))}` : ""}`;
  };
  return [
    user ?? "", user ? anchor(user, address("running", { user })) : soft("no user"), number(instances), number(waiting),
    joined(Object.entries(used).map(held)),
  ];
}
