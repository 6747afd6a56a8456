// Filters. Their state is in the address, and nowhere else.

import { changed, here } from "./address.js";
import { element, keyed } from "./parts.js";

function control(made, name, label) {
  const value = here().params[name] ?? "";
  Object.assign(made, { name, value, ariaLabel: label });
  made.dataset.value = value;
  return keyed(name, made);
}

export function field(name, label) {
  return control(Object.assign(element("input"), { type: "search", placeholder: label }), name, label);
}

// Options are pairs of a value and its text. If the address has a value that is not an option, the menu adds it.
export function menu(name, label, options) {
  const chosen = here().params[name] ?? "";
  const isOffered = options.some(([value]) => String(value) === chosen);
  const all = isOffered ? options : [...options, [chosen, chosen]];
  return control(element("select", "", all.map(([value, text]) => keyed(value, new Option(text, value)))), name, label);
}

export function filters(...controls) {
  const isTyped = controls.some((each) => each?.matches("input"));
  return element("form", "filters", controls, isTyped && element("button", "", "Filter"));
}

// The present address with these filters changed, and with every list back on its first page.
export function filteredBy(values) {
  const cursors = Object.keys(here().params).filter((name) => name.startsWith("after"));
  return changed({ ...Object.fromEntries(cursors.map((name) => [name, null])), ...values });
}
