// The graph of what needs what.

import { count, el, MARKS, shortName, urgency, word } from "page/elements";

const MAX_NODES = 80;

// Each `foreach` becomes one node, in the state of its member that most needs attention.
function folded(subplans) {
  const nodeOf = (name) => (name.includes("[") ? `${name.slice(0, name.indexOf("["))}[` : name);
  return [...Map.groupBy(subplans, (sub) => nodeOf(sub.name))].map(([name, members]) => ({
    name,
    members,
    isGroup: name !== members[0].name,
    state: members.reduce(
      (worst, sub) => (urgency(sub.state) < urgency(worst) || worst === "merged" ? sub.state : worst),
      members[0].state,
    ),
    needs: [...new Set(members.flatMap((sub) => sub.needs.map(nodeOf)))].filter((need) => need !== name),
  }));
}

// Of a large graph: what is chosen, failed or running, and the neighbours of those.
function worthDrawing(nodes, selected) {
  if (nodes.length <= MAX_NODES) return nodes;
  const rank = (node) => (node.name === selected ? 0 : urgency(node.state));
  const centre = nodes
    .filter((node) => rank(node) <= urgency("processing"))
    .sort((a, b) => rank(a) - rank(b))
    .slice(0, 24);
  const names = new Set(centre.map((node) => node.name));
  const needed = new Set(centre.flatMap((node) => node.needs));
  const near = nodes.filter(
    (node) => !names.has(node.name) && (needed.has(node.name) || node.needs.some((need) => names.has(need))),
  );
  const kept = new Set([...centre, ...near].slice(0, MAX_NODES));
  return nodes.filter((node) => kept.has(node));
}

const NODE = { w: 156, h: 30, dx: 164, dy: 38, gap: 40 };

function placeNodes(nodes) {
  const depths = new Map();
  const levels = [];
  for (const node of nodes)
    depths.set(
      node.name,
      node.needs.reduce((most, need) => Math.max(most, (depths.get(need) ?? -1) + 1), 0),
    );
  // Each then moves up to its first dependent, so that fewer edges pass behind other nodes.
  const latest = new Map();
  for (const node of nodes.toReversed()) {
    const depth = Math.max(latest.get(node.name) ?? 0, depths.get(node.name));
    for (const need of node.needs) latest.set(need, Math.min(latest.get(need) ?? depth, depth - 1));
    levels[depth] ??= [];
    levels[depth].unshift(node);
  }
  // A level that is too tall wraps into further columns.
  const rows = Math.min(
    levels.reduce((most, level) => Math.max(most, level.length), 1),
    8,
  );
  const places = new Map();
  let x = 16;
  for (const level of levels.filter(Boolean)) {
    const top = 14 + (Math.max(rows - level.length, 0) * NODE.dy) / 2;
    for (const [n, node] of level.entries()) {
      places.set(node.name, { x: x + Math.floor(n / rows) * NODE.dx, y: top + (n % rows) * NODE.dy });
    }
    x += Math.ceil(level.length / rows) * NODE.dx + NODE.gap;
  }
  return { places, width: Math.max(x - NODE.gap + 8, 0), height: rows * NODE.dy + 20 };
}

function drawGraph(nodes, selected, choose) {
  const { places, width, height } = placeNodes(nodes);
  const edges = nodes.flatMap((node) =>
    node.needs
      .filter((need) => places.has(need))
      .map((need) => {
        const [from, to] = [need, node.name].map((name) => places.get(name));
        const [x, y, endY] = [from.x + NODE.w, from.y + NODE.h / 2, to.y + NODE.h / 2];
        return el("path", {
          class: [need, node.name].includes(selected) ? "edge near" : "edge",
          d: `M${x} ${y} C${x + 22} ${y} ${to.x - 22} ${endY} ${to.x} ${endY}`,
        });
      }),
  );
  const boxes = nodes.map((node) => {
    const { x, y } = places.get(node.name);
    const times = node.isGroup ? ` ×${node.members.length.toLocaleString("en")}` : "";
    const name = node.isGroup ? node.name.slice(0, -1) : node.name;
    return el(
      "g",
      {
        class: `node ${node.state}${node.members.some((sub) => sub.name === selected) ? " selected" : ""}`,
        transform: `translate(${x} ${y})`,
        role: "button",
        tabindex: 0,
        "data-subplan": node.name,
        key: node.name,
        onClick: () => choose(node),
        onKeyDown: (event) => {
          if (["Enter", " "].includes(event.key)) {
            event.preventDefault();
            choose(node);
          }
        },
      },
      el("title", {}, `${name}${times}: ${word(node.state)}`),
      el("rect", { width: NODE.w, height: NODE.h, rx: 6 }),
      el("text", { class: "glyph", x: 15, y: 19 }, MARKS[node.state]),
      el("text", { x: 28, y: 19 }, shortName(name, 15 - times.length) + times),
    );
  });
  return el("svg", { width, height, role: "group", "aria-label": "Dependency graph" }, edges, boxes);
}

// While the plan runs, a large graph has a box of one size, so that what is below it stays in place.
export function Graph({ subplans, selected, choose, isMoving }) {
  const all = folded(subplans);
  const nodes = worthDrawing(all, selected);
  const isPart = nodes.length < all.length;
  const part = isPart && `${nodes.length} of ${count(all.length, "node")}: around what is chosen, failed or running`;
  const isFixed = isPart && isMoving;
  return el(
    "section",
    {},
    el("h2", {}, "Graph ", el("small", {}, part)),
    el(
      "div",
      { id: "graph", class: isFixed ? "card fixed" : "card", hidden: nodes.length === 0 && !isFixed },
      drawGraph(nodes, selected, choose),
    ),
  );
}
