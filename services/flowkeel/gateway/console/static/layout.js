// Where each node goes, which dagre decides, and the curve of each edge.

const MARGIN = 20;
const ARROW_GAP = 2;
const ARROW_RUN = 6; // the straight part under an arrowhead
const EAR = 32; // how far a node's loop to itself stands out
const PORT_GAP = 44;
const LEAST_PORT_GAP = 7;

// Curves that spread far need more room to turn.
function widestFan(edges) {
  const fans = ["source", "target"].flatMap((end) => [...Map.groupBy(edges, (edge) => edge.dataset[end]).values()]);
  return Math.max(0, ...fans.map((fan) => fan.length));
}

function gapsOf(edges, { across, compact }) {
  return {
    nodesep: compact ? 6 : across ? 16 : 40,
    edgesep: compact ? 4 : 16,
    ranksep: (across ? 50 : compact ? 32 : 42) + 2 * Math.min(widestFan(edges), 50),
  };
}

// About the size that a layout would have, for far less work. The nodes are in plan order, and of one size.
export function guessSize(nodes, edges, style) {
  const into = Map.groupBy(edges, (edge) => edge.dataset.target);
  const ranks = new Map();
  for (const { dataset } of nodes) {
    const before = (into.get(dataset.node) ?? []).map((edge) => ranks.get(edge.dataset.source) ?? 0);
    ranks.set(dataset.node, 1 + Math.max(0, ...before));
  }
  const counts = [...Map.groupBy(ranks.values(), (rank) => rank).values()].map((rank) => rank.length);
  const { nodesep, ranksep } = gapsOf(edges, style);
  const along = (size) => counts.length * (size + ranksep);
  const aside = (size) => Math.max(...counts) * (size + nodesep);
  const [wide, high] = style.across ? [along, aside] : [aside, along];
  return { across: style.across, width: wide(nodes[0].offsetWidth), height: high(nodes[0].offsetHeight) };
}

export function layOut(nodes, edges, style) {
  const { across } = style;
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ rankdir: across ? "LR" : "TB", ...gapsOf(edges, style), marginx: MARGIN, marginy: MARGIN });
  // By element id, since a node may be called `constructor`.
  for (const node of nodes) graph.setNode(node.id, { width: node.offsetWidth, height: node.offsetHeight });
  const routes = edges.map((edge, index) => {
    const ends = [`node-${edge.dataset.source}`, `node-${edge.dataset.target}`];
    const backwards = edge.classList.contains("loop");
    if (backwards) ends.reverse();
    const text = edge.querySelector("text");
    const label = text ? { width: text.getComputedTextLength() + 8, height: 24, labelpos: "c" } : {};
    graph.setEdge(...ends, label, `edge-${index}`);
    return { ends, label, backwards };
  });
  dagre.layout(graph);
  keepPlanOrder(graph, nodes, routes, across);
  findStops(graph, routes, across);
  return { graph, routes, across, width: graph.graph().width, height: graph.graph().height };
}

// A mirror image crosses no more edges, so take the one in which siblings mostly read in plan order.
function keepPlanOrder(graph, nodes, routes, across) {
  const [along, aside, size] = across ? ["x", "y", "height"] : ["y", "x", "width"];
  const places = nodes.map((node) => graph.node(node.id));
  const lastInRank = new Map();
  let agreement = 0;
  for (const place of places) {
    agreement += Math.sign(place[aside] - (lastInRank.get(place[along]) ?? place)[aside]);
    lastInRank.set(place[along], place);
  }
  if (agreement >= 0) return;
  for (const point of new Set([...places, ...routes.flatMap(({ label }) => [label, ...label.points])])) {
    point[aside] = graph.graph()[size] - point[aside];
  }
}

// A stop is [along, aside]: along the flow, and across it.
function findStops(graph, routes, across) {
  const [along, aside, depth, breadth] = across ? ["x", "y", "width", "height"] : ["y", "x", "height", "width"];
  const sides = new Map();
  for (const route of routes) {
    const [from, to] = route.ends.map((id) => graph.node(id));
    if (from === to) {
      const side = Math.sign(route.label[aside] - from[aside]) || 1;
      route.ear = [from[along], from[aside] + side * (from[breadth] / 2 + ARROW_GAP), side];
      continue;
    }
    const kept = route.label.points.slice(1, -1);
    route.stops = [
      [from[along] + from[depth] / 2 + ARROW_GAP, from[aside]],
      ...(kept.length > 1 || route.label.width ? kept.map((point) => [point[along], point[aside]]) : []),
      [to[along] - to[depth] / 2 - ARROW_GAP, to[aside]],
    ];
    for (const [side, node, at, next] of [[`out ${route.ends[0]}`, from, 0, 1], [`in ${route.ends[1]}`, to, -1, -2]]) {
      if (!sides.has(side)) sides.set(side, { room: node[breadth] * 0.6, ports: [] });
      sides.get(side).ports.push({ stop: route.stops.at(at), heading: route.stops.at(next)[1] });
    }
  }
  // Edges that share a side of a node each get their own place on it, in the order that avoids crossings.
  for (const { room, ports } of sides.values()) {
    const gap = Math.min(PORT_GAP, room / ports.length);
    if (gap < LEAST_PORT_GAP) continue;
    ports.sort((one, other) => one.heading - other.heading);
    ports.forEach(({ stop }, at) => (stop[1] += (at - (ports.length - 1) / 2) * gap));
  }
}

// `lane` moves the curve sideways, for two that run side by side.
export function curveOf({ stops, ear, backwards }, across, lane) {
  const xy = (along, aside) => (across ? `${along},${aside}` : `${aside},${along}`);
  if (ear) {
    const [along, aside, side] = ear;
    const reach = aside + side * EAR;
    return `M${xy(along + 10, aside)}C${xy(along + 18, reach)} ${xy(along - 18, reach)} ${xy(along - 10, aside)}`;
  }
  const points = stops.map(([along, aside]) => [along, aside + lane]);
  if (backwards) points.reverse();
  const [first, last] = [xy(...points[0]), xy(...points.at(-1))];
  const run = backwards ? -ARROW_RUN : ARROW_RUN;
  if (lane) points[0][0] += run;
  points.at(-1)[0] -= run;
  const legs = points.slice(1).map(([along, aside], at) => {
    const [fromAlong, fromAside] = points[at];
    // Lanes turn at different depths, which keeps them apart through a bend.
    const turn = (fromAlong + along) / 2 - Math.tanh((aside - fromAside) / 60) * lane * 0.9;
    return `C${xy(turn, fromAside)} ${xy(turn, aside)} ${xy(along, aside)}`;
  });
  return `M${first}L${xy(...points[0])}${legs.join("")}L${last}`;
}
