// Brings the page up to date in place. Replacing it would drop the reader's focus and selection.

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.id ?? ""}`;

export function patch(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const pairs = wanted.map((next) => [spare.get(identity(next))?.shift(), next]);
  for (const gone of [...spare.values()].flat()) gone.remove();
  let cursor = parent.firstChild;
  for (const [old, next] of pairs) {
    // Moving a node also drops its focus and selection, so a node that is in use stays, and the nodes before it move.
    while (old && cursor !== old && isInUse(old)) {
      cursor = cursor.nextSibling;
      cursor.previousSibling.remove();
    }
    if (old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old ?? next, cursor);
    if (old) update(old, next);
  }
}

function isInUse(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (!selection.isCollapsed && selection.containsNode(node, true));
}

function update(old, next) {
  if (old.nodeType === Node.TEXT_NODE) return updateText(old, next.data);
  // What the reader is typing stays, until the address gives the field another value.
  const hasNewValue = old.dataset.value !== next.dataset.value;
  updateAttributes(old, next);
  if ("model" in old) old.model = next.model; // It draws itself.
  else patch(old, [...next.childNodes]);
  if (hasNewValue) old.value = next.dataset.value;
}

function updateAttributes(old, next) {
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value; // The content security policy bars the attribute.
    else old.setAttribute(name, value);
  }
}

// Changes only the part that differs, which keeps a selection of the rest.
function updateText(node, text) {
  const { data } = node;
  if (data === text) return;
  const most = Math.min(data.length, text.length);
  let [head, tail] = [0, 0];
  while (head < most && data[head] === text[head]) head += 1;
  while (tail < most - head && data.at(-1 - tail) === text.at(-1 - tail)) tail += 1;
  node.replaceData(head, data.length - head - tail, text.slice(head, text.length - tail));
}
