// Drawing. Every value enters the document as a text node or an attribute, never as markup.

const MARKS = {
  queued: "○", processing: "▶", complete: "●", merged: "✓", errored: "✕", cancelled: "–", conflicted: "!",
  dropped: "–", checking: "▶", refused: "✕", interrupted: "‖", undone: "↶", verified: "✓", unverified: "○", failed: "✕", advisory: "·",
};
const SVG_TAGS = new Set(["svg", "g", "rect", "text", "path", "title"]);
const MAX_DIFF_LINES = 3000;

function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const mark = (state) => el("span", { class: `mark ${state}`, role: "img", "aria-label": state }, MARKS[state]);
const pill = (state, text) => el("span", { class: `pill ${state}` }, `${MARKS[state]} ${text}`);
const faint = (text) => text && el("div", { class: "faint" }, text);
const item = (state, ...body) => el("div", { class: "item" }, mark(state), el("div", {}, ...body));
const section = (title, rows) => rows.length > 0 && el("section", {}, el("h2", {}, title), rows);
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 90 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

function placeNodes(subplans, width) {
  const small = subplans.length > 80;
  const size = small ? { w: 18, h: 18, dx: 22, dy: 22, gap: 22 } : { w: 156, h: 30, dx: 164, dy: 38, gap: 40 };
  const depths = new Map();
  const levels = [];
  for (const sub of subplans) {
    depths.set(sub.name, sub.needs.reduce((most, need) => Math.max(most, (depths.get(need) ?? -1) + 1), 0));
  }
  // Each then moves up to its first dependent, so that fewer edges pass behind other nodes.
  const latest = new Map();
  for (const sub of subplans.toReversed()) {
    const depth = Math.max(latest.get(sub.name) ?? 0, depths.get(sub.name));
    for (const need of sub.needs) latest.set(need, Math.min(latest.get(need) ?? depth, depth - 1));
    (levels[depth] ??= []).unshift(sub);
  }
  // A level that is too tall wraps into further columns.
  const tallest = levels.reduce((most, level) => Math.max(most, level.length), 1);
  const rows = Math.min(tallest, small ? Math.max(8, Math.ceil((subplans.length * size.dx) / (width - 120))) : 8);
  const places = new Map();
  let x = 16;
  for (const level of levels.filter(Boolean)) {
    const top = 14 + (Math.max(rows - level.length, 0) * size.dy) / 2;
    level.forEach((sub, n) => places.set(sub.name, { x: x + Math.floor(n / rows) * size.dx, y: top + (n % rows) * size.dy }));
    x += Math.ceil(level.length / rows) * size.dx + size.gap;
  }
  return { small, size, places, width: Math.max(x - size.gap + 8, 0), height: rows * size.dy + 20 };
}

function drawGraph(subplans, selected, room) {
  const { small, size, places, width, height } = placeNodes(subplans, room);
  const pairs = subplans.flatMap((sub) => sub.needs.filter((need) => places.has(need)).map((need) => [need, sub.name]));
  const edges = (pairs.length > 600 ? pairs.filter((pair) => pair.includes(selected)).slice(0, 600) : pairs).map((pair) => {
    const [from, to] = pair.map((name) => places.get(name));
    const [x, y, endY] = [from.x + size.w, from.y + size.h / 2, to.y + size.h / 2];
    const d = `M${x} ${y} C${x + 22} ${y} ${to.x - 22} ${endY} ${to.x} ${endY}`;
    return el("path", { class: pair.includes(selected) ? "edge near" : "edge", d });
  });
  const nodes = subplans.map((sub, n) => {
    const { x, y } = places.get(sub.name);
    const chosen = sub.name === selected;
    return el("g", {
      class: `node ${sub.state}${chosen ? " selected" : ""}`, transform: `translate(${x} ${y})`, role: "button",
      tabindex: chosen || (!selected && n === 0) ? 0 : -1, "data-subplan": sub.name, "data-focus": `node ${sub.name}`,
    },
    el("title", {}, `${sub.name}: ${sub.state}`),
    el("rect", { width: size.w, height: size.h, rx: small ? 4 : 6 }),
    el("text", { class: "glyph", x: small ? 9 : 15, y: size.h / 2 + 4 }, MARKS[sub.state]),
    !small && el("text", { x: 28, y: 19 }, shorten(sub.name, 16)));
  });
  return el("svg", { width, height, role: "group", "aria-label": "Dependency graph" }, edges, nodes);
}

function drawTimeline(subplans, critical, selected, now) {
  const span = (attempt) => [Date.parse(attempt.started_at), attempt.ended_at ? Date.parse(attempt.ended_at) : now];
  const times = subplans.flatMap((sub) => sub.attempts.flatMap(span));
  const start = times.reduce((least, time) => Math.min(least, time), now);
  const total = times.reduce((most, time) => Math.max(most, time - start), 1);
  const percent = (ms) => `${(100 * Math.max(ms, 0)) / total}%`;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => el("span", {}, duration(share * total)));
  const axis = el("div", { class: "row axis" }, el("span", { class: "label" }), el("span", { class: "track" }, ticks), el("span", { class: "time" }));
  const rows = subplans.map((sub) => {
    const bars = sub.attempts.map((attempt) => {
      const [from, to] = span(attempt);
      const style = { left: percent(from - start), width: percent(to - from) };
      return el("span", { class: `bar ${attempt.state}`, style, title: `attempt ${attempt.number}: ${attempt.state}` });
    });
    const spent = sub.attempts.map(span).reduce((sum, [from, to]) => sum + to - from, 0);
    const onPath = critical.has(sub.name);
    return el("div", { class: `row${onPath ? " critical" : ""}${sub.name === selected ? " selected" : ""}`, "data-subplan": sub.name },
      el("span", { class: "label" }, mark(sub.state), sub.name, onPath && " ◆"),
      el("span", { class: "track" }, bars),
      el("span", { class: "time" }, sub.cached ? "reused" : sub.attempt > 0 && duration(spent)));
  });
  return el("div", {}, axis, rows);
}

function drawDiff({ text, note }) {
  const lines = text.split("\n").slice(0, -1);
  const rows = [];
  let inHeader = false;
  for (const line of lines.slice(0, MAX_DIFF_LINES)) {
    if (line.startsWith("diff --git ")) {
      inHeader = true;
      rows.push(el("div", { class: "file" }, line.replace(/^diff --git .* ("?)b\//, "$1")));
    } else if (line.startsWith("@@") || inHeader) {
      inHeader &&= !line.startsWith("@@");
      if (!/^(index|---|\+\+\+) /.test(line)) rows.push(el("div", { class: "faint" }, line));
    } else {
      rows.push(el("div", { class: { "+": "added", "-": "removed" }[line[0]] }, line));
    }
  }
  note ??= lines.length > MAX_DIFF_LINES ? "This is the start; `eventplan diff` prints it all." : !text && "No changes.";
  return el("div", {}, el("pre", {}, rows), note && el("p", { class: "note" }, note));
}

function drawConflict(conflict, take) {
  const who = (names) => el("div", { class: "who" }, names.join(", ") || "merged so far",
    take && names.length > 0 && el("button", { onclick: () => take(names.at(-1)), "aria-label": `Take ${names.at(-1)}` }, "Take"));
  const hunks = conflict.hunks.flatMap((hunk) => [hunk.ours, hunk.theirs].map((text) =>
    el("div", {}, faint(`line ${hunk.line}`), el("pre", {}, text || "(no lines)"))));
  return el("div", { class: "card conflict" },
    el("p", {}, mark("conflicted"), el("code", {}, conflict.path), el("span", { class: "faint" }, ` · ${conflict.kind}`)),
    el("div", { class: "sides" }, who(conflict.subplans.slice(0, -1)), who(conflict.subplans.slice(-1)), hunks));
}

function choice(key, chosen, choose, state, ...body) {
  const attributes = { class: "item", "aria-pressed": String(key === chosen), "data-focus": `choice ${key}`, onclick: () => choose(key) };
  return el("button", attributes, mark(state), el("div", {}, ...body));
}

function drawPlanDetails(status, chosen, choose) {
  const blame = (check) => check.failed_on_base ? "already fails on the base" : check.culprits.length > 0 && `culprits: ${check.culprits.join(", ")}`;
  const verdicts = { verified: "verified", unverified: "not verified", failed: "failed", advisory: "advisory" };
  const judged = (text, verdict) => item(verdict, text, faint(verdicts[verdict]));
  return el("div", {},
    section("Error", status.error ? [item("failed", status.error)] : []),
    section("Warnings", status.warnings.filter((text) => !status.checks.some((check) => check.warnings.includes(text))).map((text) => item("conflicted", text))),
    section("Checks", status.checks.map((check) =>
      choice(check.command, chosen, choose, check.passed ? "verified" : "failed", el("code", {}, check.command), faint(check.passed ? "passed" : blame(check) || "failed"),
        ...check.warnings.map((text) => faint(`Warning: ${text}`))))),
    section("Deliveries", status.deliveries.map((one) =>
      item(one.error ? "failed" : one.checked ? "verified" : "unverified", one.url ?? (one.branch ? `the branch ${one.branch}` : "your files"),
        faint(`${one.state}, ${one.error ?? (one.checked ? "checked" : "unchecked")}`)))),
    section("Definition of done", status.decisions.map((decision) => judged(decision.text, decision.verdict))),
    section("Invariants", status.invariants.map((rule) => judged(rule.text, rule.enforcement === "advisory" ? "advisory" : rule.verdict))),
    section("Sandboxes", status.sandbox_refs.map((ref) =>
      item("advisory", `${ref.boundary}: ${ref.strategy}`, faint(ref.namespace ? "at its own path, in a namespace" : "without a namespace")))));
}

function drawSubplanDetails(sub, chosen, choose, buttons, close) {
  const calls = sub.tool_calls.filter((call) => call.id);
  const callState = { completed: "complete", failed: "errored" };
  return el("div", {},
    el("section", {},
      el("div", { class: "heading" }, el("h3", {}, sub.name), pill(sub.state, sub.state),
        el("button", { class: "quiet", "aria-label": "Back to the whole plan", onclick: close }, "✕")),
      faint(sub.needs.length > 0 && `after ${shorten(sub.needs.join(", "), 200)}`),
      faint(sub.cached && `reused from plan ${sub.source.plan}`),
      faint(sub.state === "cancelled" && sub.error),
      el("pre", { class: "card work" }, sub.work), buttons),
    section("Attempts", sub.attempts.map((attempt) =>
      choice(attempt.number, chosen, choose, attempt.state, `Attempt ${attempt.number}: ${attempt.state}`, faint(attempt.error ?? (attempt.worker && `on ${attempt.worker}`))))),
    section("Tool calls", calls.slice(-200).map((call) => item(callState[call.status] ?? "processing", call.title, faint(call.tool)))));
}
