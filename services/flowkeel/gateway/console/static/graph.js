// Lays out the nodes and edges that the server rendered, and lets people pan and zoom.

const MARGIN = 24;
const ARROW_GAP = 2;
const LANE = 9; // from the middle to each of two edges that run side by side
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
    drawn = sameNodes ? layOut(nodes, edges, drawn.across) : bestLayout(nodes, edges);
    drawn.ids = ids;
    shape = nextShape;
    untouched ||= !sameNodes;
  }
  place(nodes, edges);
  if (changed && untouched) frame();
}

function bestLayout(nodes, edges) {
  const down = layOut(nodes, edges, false);
  if (fitOf(down) >= 0.8 || down.width <= part("viewport").clientWidth) return down;
  const across = layOut(nodes, edges, true);
  return fitOf(across) > fitOf(down) ? across : down;
}

function layOut(nodes, edges, across) {
  const compact = document.querySelector("#graph.compact");
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({
    rankdir: across ? "LR" : "TB",
    nodesep: compact ? 7 : across ? 16 : 36,
    edgesep: compact ? 4 : 16,
    ranksep: across ? 56 : 42,
    marginx: MARGIN,
    marginy: MARGIN,
  });
  // Element ids, since a node may be called `constructor`.
  for (const node of nodes) graph.setNode(node.id, { width: node.offsetWidth, height: node.offsetHeight });
  const routes = edges.map((edge, index) => {
    const ends = [`node-${edge.dataset.source}`, `node-${edge.dataset.target}`];
    if (edge.classList.contains("loop")) ends.reverse();
    const text = edge.querySelector("text");
    const label = text ? { width: text.getComputedTextLength() + 8, height: 14, labelpos: "c" } : {};
    graph.setEdge(...ends, label, `edge-${index}`);
    return { ends, label };
  });
  dagre.layout(graph);
  return { graph, routes, across, width: graph.graph().width, height: graph.graph().height };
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
    const loops = edge.classList.contains("loop");
    const lane = drawn.across ? LANE / 2 : LANE;
    edge.querySelector(".forth").setAttribute("d", pathOf(route, loops ? 3 * lane : back ? -lane : 0, loops));
    back?.setAttribute("d", pathOf(route, lane, false));
    text?.setAttribute("transform", `translate(${route.label.x} ${route.label.y})`);
  });
  const { style } = part("canvas");
  Object.assign(style, { width: `${drawn.width}px`, height: `${drawn.height}px`, visibility: "visible" });
  applyScale();
}

// From the middle of one side to the middle of the facing one, through the points that dagre keeps clear.
function pathOf({ ends, label }, shift, reversed) {
  if (ends[0] === ends[1]) return `M${label.points.map(({ x, y }) => `${x},${y}`).join("L")}`;
  const [along, aside, depth] = drawn.across ? ["x", "y", "width"] : ["y", "x", "height"];
  const [from, to] = ends.map((id) => drawn.graph.node(id));
  const between = label.points.slice(1, -1);
  const stops = [
    [from[along] + from[depth] / 2 + ARROW_GAP, from[aside] + shift],
    ...(between.length > 1 || label.width ? between : []).map((at) => [at[along], at[aside] + shift]),
    [to[along] - to[depth] / 2 - ARROW_GAP, to[aside] + shift],
  ];
  if (reversed) stops.reverse();
  const xy = (a, b) => (drawn.across ? `${a},${b}` : `${b},${a}`);
  const legs = stops.slice(1).map(([a, b], at) => {
    const [fromA, fromB] = stops[at];
    const way = Math.sign(a - fromA);
    // Lanes turn at different depths, so that they stay apart through a bend.
    const turn = (fromA + a) / 2 - clamp((b - fromB) / 40, -1, 1) * shift * 0.45 * way;
    const radius = Math.min(12, Math.abs(b - fromB) / 2, Math.abs(a - fromA) / 4);
    const side = Math.sign(b - fromB) * radius;
    return (
      `L${xy(turn - way * radius, fromB)}Q${xy(turn, fromB)} ${xy(turn, fromB + side)}` +
      `L${xy(turn, b - side)}Q${xy(turn, b)} ${xy(turn + way * radius, b)}L${xy(a, b)}`
    );
  });
  return `M${xy(...stops[0])}${legs.join("")}`;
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
