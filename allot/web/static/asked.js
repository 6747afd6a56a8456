// What a request asked for, whether it is open or closed.

import { element, part } from "./parts.js";

export function asked(body) {
  return body && part("What it asked for", element("code", "", JSON.stringify(body, null, 1).replace(/\n */g, " ")));
}
