// Puts the nodes and edges that the server rendered in their places, and lets people pan and zoom.

import { curveOf, guessSize, layOut } from "./layout.js";

const LANE = { down: 7, across: 4 };
const LEGIBLE_SCALE = 0.5;
const SCALES = { least: 0.03, most: 1.6, step: 1.3 };

let shape = "";
let drawn = null; // the last layout
let scale = 1;
let untouched = true; // until someone pans or zooms, the graph keeps itself in view

const part = (name) => document.querySelector(`#graph .${name}`);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export function drawGraph() {
  if (!part("canvas")) return;
  const nodes = [...document.querySelectorAll("#graph .node")];
  const edges = [...document.querySelectorAll("#graph .edge")];
  const ids = nodes.map((node) => node.id).join();
  const sizes = nodes.map((node) => [node.offsetWidth, node.offsetHeight]);
  const nextShape = JSON.stringify([ids, sizes, edges.map((edge) => edge.dataset)]);
  const changed = nextShape !== shape;
  if (changed) {
    const sameNodes = drawn?.ids === ids;
    const compact = document.querySelector("#graph.compact") !== null;
    const towards = (across) => layOut(nodes, edges, { across, compact });
    const guess = (across) => guessSize(nodes, edges, { across, compact });
    // Only a small graph is laid out both ways.
    drawn = sameNodes || compact ? towards((sameNodes ? drawn : betterFit(guess)).across) : betterFit(towards);
    drawn.ids = ids;
    shape = nextShape;
    untouched ||= !sameNodes;
  }
  place(nodes, edges);
  if (changed && untouched) frame();
}

function betterFit(towards) {
  const down = towards(false);
  if (fitOf(down) >= 0.8 || down.width <= part("viewport").clientWidth) return down;
  const across = towards(true);
  return fitOf(across) > fitOf(down) ? across : down;
}

function place(nodes, edges) {
  for (const node of nodes) {
    const { x, y, width, height } = drawn.graph.node(node.id);
    node.style.left = `${Math.round(x - width / 2)}px`;
    node.style.top = `${Math.round(y - height / 2)}px`;
  }
  edges.forEach((edge, index) => {
    const route = drawn.routes[index];
    const [back, text] = [edge.querySelector(".back"), edge.querySelector("text")];
    const lane = back ? LANE[drawn.across ? "across" : "down"] : 0;
    edge.querySelector(".forth").setAttribute("d", curveOf(route, drawn.across, -lane));
    back?.setAttribute("d", curveOf(route, drawn.across, lane));
    text?.setAttribute("transform", `translate(${route.label.x} ${route.label.y})`);
  });
  const { style } = part("canvas");
  Object.assign(style, { width: `${drawn.width}px`, height: `${drawn.height}px`, visibility: "visible" });
  applyScale();
}

function fitOf({ width, height }) {
  const { offsetWidth, offsetHeight } = part("viewport");
  return Math.min((offsetWidth - 2) / width, (offsetHeight - 2) / height, 1);
}

function applyScale() {
  part("canvas").style.scale = scale;
  Object.assign(part("extent").style, { width: `${drawn.width * scale}px`, height: `${drawn.height * scale}px` });
}

// All of it if that can be read, otherwise the part around the node that matters most.
function frame() {
  const viewport = part("viewport");
  const fit = fitOf(drawn);
  const fill = Math.max(viewport.offsetWidth / drawn.width, viewport.offsetHeight / drawn.height);
  scale = fit >= LEGIBLE_SCALE ? fit : clamp(fill * 0.98, LEGIBLE_SCALE, 1);
  applyScale();
  const { x, y } = drawn.graph.node(`node-${document.getElementById("graph").dataset.focus}`);
  viewport.scrollTo(x * scale - viewport.clientWidth / 2, y * scale - viewport.clientHeight / 2);
}

// The point under `at` stays where it is.
function zoom(next, at) {
  const viewport = part("viewport");
  const view = viewport.getBoundingClientRect();
  const { clientX, clientY } = at ?? { clientX: view.x + view.width / 2, clientY: view.y + view.height / 2 };
  const before = part("extent").getBoundingClientRect();
  scale = clamp(next, SCALES.least, SCALES.most);
  untouched = false;
  applyScale();
  const after = part("extent").getBoundingClientRect();
  const growth = after.width / before.width;
  viewport.scrollBy(
    after.x + (clientX - before.x) * growth - clientX,
    after.y + (clientY - before.y) * growth - clientY,
  );
}

document.addEventListener("click", ({ target }) => {
  const how = target.closest("[data-zoom]")?.dataset.zoom;
  if (how) zoom({ in: scale * SCALES.step, out: scale / SCALES.step, fit: fitOf(drawn) }[how]);
});

part("viewport")?.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  zoom(scale * Math.exp(-clamp(event.deltaY, -30, 30) / 120), event);
});

part("viewport")?.addEventListener("pointermove", (event) => {
  if (event.pointerType !== "mouse" || event.buttons !== 1 || event.target.closest(".node")) return;
  untouched = false;
  event.currentTarget.setPointerCapture(event.pointerId);
  event.currentTarget.scrollBy(-event.movementX, -event.movementY);
});

addEventListener("resize", () => drawn && untouched && frame());
