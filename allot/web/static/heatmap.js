// One square for each node, on a canvas, so that thousands stay quick to draw and to point at.

import { address } from "./address.js";
import { cordonTerms } from "./drains.js";
import { element, plural } from "./parts.js";

const STATUS_COLOURS = { cordoned: "#e8a33d", draining: "#e8a33d", down: "#d1495b" };
const AREA_HEIGHT = 420;
let lastOpened = null; // The cursor returns to this node when the reader comes back from it.

export function heatmap(nodes) {
  const key = (className, text) => element("span", "", element("i", className), ` ${text}`);
  return [
    Object.assign(element("node-heatmap"), { model: nodes }),
    element("p", "legend", key("scale", "0 to 100% used"), key("closed", "cordoned or draining; a corner, some items"), key("down", "down")),
  ];
}

class Heatmap extends HTMLElement {
  #nodes = null;
  #pointedId = null; // Not an index, which would shift as nodes come and go.
  #canvas = Object.assign(element("canvas"), {
    id: "heatmap", tabIndex: 0, role: "application", ariaLabel: "Use of each node. Arrow keys move, and Enter opens one.",
  });
  #caption = Object.assign(element("p", "caption"), { role: "status" });
  #resizes = new ResizeObserver(() => requestAnimationFrame(() => this.#draw()));
  #size = 1;
  #columns = 1;

  constructor() {
    super();
    const on = (type, handle) => this.#canvas.addEventListener(type, handle);
    on("mousemove", (event) => this.#point(this.#indexAt(event)));
    on("mouseleave", () => this.#canvas.matches(":focus") || this.#point(-1));
    on("click", (event) => this.#open(this.#indexAt(event)));
    on("focus", () => this.#point(Math.max(this.#nodes.ids.indexOf(this.#pointedId ?? lastOpened), 0)));
    on("keydown", (event) => this.#press(event));
  }

  get model() {
    return this.#nodes;
  }

  set model(nodes) {
    this.#nodes = nodes;
    this.#draw();
  }

  get #pointed() {
    return this.#nodes.ids.indexOf(this.#pointedId);
  }

  connectedCallback() {
    this.append(this.#canvas, this.#caption);
    this.#resizes.observe(this);
    this.#draw();
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  #press(event) {
    if (event.altKey) return; // With an arrow, that is Back or Forward.
    if (event.key === "Enter") this.#open(this.#pointed);
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -this.#columns, ArrowDown: this.#columns }[event.key];
    if (!step) return;
    event.preventDefault();
    this.#point(Math.max(Math.min(this.#pointed + step, this.#nodes.ids.length - 1), 0));
  }

  #open(i) {
    const id = this.#nodes.ids[i];
    if (id === undefined) return;
    lastOpened = id;
    location.hash = address("node", { id });
  }

  #point(i) {
    const id = this.#nodes.ids[i] ?? null;
    if (id === this.#pointedId) return;
    this.#pointedId = id;
    this.#draw();
  }

  #indexAt({ offsetX, offsetY }) {
    const column = Math.floor(offsetX / this.#size);
    return column < this.#columns ? Math.floor(offsetY / this.#size) * this.#columns + column : -1;
  }

  #draw() {
    if (!this.isConnected) return;
    const [canvas, nodes, width] = [this.#canvas, this.#nodes, this.clientWidth];
    const caption = describe(nodes, this.#pointedId);
    // A screen reader reads the caption out whenever it is set.
    if (this.#caption.textContent !== caption) this.#caption.textContent = caption;
    const fitting = Math.floor(Math.sqrt((width * AREA_HEIGHT) / (nodes.ids.length || 1)));
    const size = (this.#size = Math.max(Math.min(fitting, 28), 3));
    const columns = (this.#columns = Math.max(Math.floor(width / size), 1));
    const height = Math.ceil(nodes.ids.length / columns) * size;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const side = size - (size > 12 ? 2 : 1);
    const marked = new Set(nodes.closed_items.map((each) => each.id));
    nodes.ids.forEach((id, i) => {
      const [x, y] = [(i % columns) * size, Math.floor(i / columns) * size];
      pen.fillStyle = STATUS_COLOURS[nodes.status[i]] ?? colourOf(nodes.use[i]);
      pen.fillRect(x, y, side, side);
      if (marked.has(id) && nodes.status[i] === "ready") {
        pen.fillStyle = STATUS_COLOURS.cordoned;
        pen.fillRect(x + side / 2, y, side / 2, side / 2);
      }
      if (id === this.#pointedId) {
        pen.strokeStyle = getComputedStyle(canvas).color;
        pen.lineWidth = 2;
        pen.strokeRect(x + 1, y + 1, side - 2, side - 2);
      }
    });
  }
}

customElements.define("node-heatmap", Heatmap);

function describe({ ids, status, use, cordons, closed_items: closed }, id) {
  if (id === null) return "";
  const i = ids.indexOf(id);
  if (i < 0) return `${id}: removed`;
  const cordon = cordons.find((each) => each.id === id);
  const counts = Object.entries(closed.find((each) => each.id === id)?.counts ?? {});
  const items = counts.map(([state, count]) => `, ${plural(count, "item")} ${state}`).join("");
  return `${id}: ${status[i]}${cordon ? ` ${cordonTerms(cordon)}` : ""}, ${use[i] === null ? "has none" : `${use[i]}% used`}${items}`;
}

function colourOf(use) {
  return use === null ? "#8883" : `hsl(212 70% ${90 - 0.62 * Math.min(use, 100)}%)`;
}
