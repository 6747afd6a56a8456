// The last lines that failed work printed.

import { element, line, link, section } from "./parts.js";
import { time } from "./times.js";

// Control characters, such as a terminal's escapes, are spelled out.
const spelled = (character) => {
  const code = character.codePointAt(0).toString(16);
  return code.length > 2 ? `\\u${code.padStart(4, "0")}` : `\\x${code.padStart(2, "0")}`;
};

export function lastLines(output) {
  return element("pre", "output", output.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, spelled));
}

export function lastFailure({ id, last_failure: failure }) {
  return failure && section(
    "failure", "Last failure",
    line(`${id}/${failure.index} failed on `, link("node", failure.node), failure.code !== null && ` with code ${failure.code}`, ", ", time(failure.at)),
    lastLines(failure.output),
  );
}
