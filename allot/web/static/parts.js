// Small building blocks. Text only ever enters the page as text nodes, never as markup.

import { address } from "./address.js";

// Children may be nested in arrays. Those that are falsy are left out.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

// Gives an element a key, by which a refresh matches it with the element that is already on the page.
export function keyed(key, made) {
  made.dataset.key = key;
  return made;
}

export const anchor = (text, href, key = href) => keyed(key, Object.assign(element("a", "", text), { href }));
export const link = (view, id, text = id) => anchor(text, address(view, { id }));
export const whose = ({ tenant, user }) => [link("tenant", tenant), user && soft(` (${user})`)];
export const ofTenant = ({ tenant }) => tenant && [" of tenant ", link("tenant", tenant)];

// `title` may be a list. A form in that list goes beside the heading, and the rest goes in the heading.
export function section(id, title, ...children) {
  const { form, words } = Object.groupBy([title].flat(), (each) => (each instanceof HTMLFormElement ? "form" : "words"));
  return Object.assign(element("section", "", element("div", "heading", element("h2", "", words), form), children), { id, tabIndex: -1 });
}

export const column = (...sections) => element("div", "column", sections);
export const part = (title, ...children) => keyed(title, element("div", "", element("h3", "", title), children));
export const line = (...children) => element("p", "", children);
export const tag = (text, tone = "") => element("span", `tag ${tone}`, text);
export const soft = (...children) => element("span", "soft", children);
export const chips = (texts) => element("div", "chips", texts.map((each) => element("span", "chip", each)));
export const joined = (items, between = " · ") => items.filter(Boolean).map((each, i) => [i > 0 && between, each]);

// Pairs of a name and a value. One with no value is left out.
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value && value.length !== 0);
  return element("dl", "", given.map(([name, value]) => keyed(name, element("div", "", element("dt", "", name), element("dd", "", value)))));
}

// Each row is its key, and then its cells. On a narrow screen the cells stack, each by its heading.
export function table(headings, rows) {
  const cell = (content, i) => {
    const made = element("td", "", content);
    made.dataset.heading = headings[i];
    return made;
  };
  return element(
    "table", "", element("thead", "", element("tr", "", headings.map((each) => element("th", "", each)))),
    element("tbody", "", rows.map(([key, ...cells]) => keyed(key, element("tr", "", cells.map(cell))))),
  );
}

function filled(className, share) {
  const made = element("div", className);
  made.style.width = `${Math.min(100 * share || 0, 100)}%`;
  return made;
}

export function bar(size, whole, className = size >= 0.9 * whole ? "full" : "") {
  return element("div", `bar ${className}`, filled("", size / whole));
}

// A bar of several parts, each given by its class.
export function stacked(parts, whole) {
  return element("div", "bar stacked", Object.entries(parts).map(([className, size]) => filled(className, size / whole)));
}

export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 3 });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.?]$/.test(text) ? "" : "."}`;
export const more = (total, shown) => total > shown && soft(` and ${number(total - shown)} more`);
export const labelled = (labels = {}) => Object.entries(labels).map(([name, value]) => `${name}=${value}`);
