// Every view has an address, #/name?parameters, so that links, reloading and the Back button work.

export function here() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function queryOf(params) {
  const given = Object.entries(params).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const address = (view, params = {}) => `#/${view}${queryOf(params)}`;

// The present address, with some parameters changed.
export function changed(changes) {
  const { view, params } = here();
  return address(view, { ...params, ...changes });
}
