// Drawing a run: its trouble, graph, timeline and details.

const MAX_NODES = 80;

const subplanLink = (name, more) => link({ ...place(), subplan: name, rival: null, since: null, ...more }, name);
const isTrouble = (sub) => ["errored", "conflicted"].includes(sub.state);

// A message, with a link wherever it names a subplan.
function linked(text) {
  const names = view.subplans.map((sub) => sub.name).filter((name) => text.includes(name)).sort((a, b) => b.length - a.length);
  if (names.length === 0) return [text];
  const any = names.map((name) => name.replace(/[^\w\s]/g, "\\$&")).join("|");
  return text.split(new RegExp(`(?<=: |, |"|subplan |because )(${any})(?=[,":]|$| and | failed| was )`)).map((part, n) => (n % 2 ? subplanLink(part) : part));
}

// Each `foreach` becomes one node, in the state of its member that most needs attention.
function folded(subplans) {
  const nodeOf = (name) => (name.includes("[") ? `${name.slice(0, name.indexOf("["))}[` : name);
  return [...Map.groupBy(subplans, (sub) => nodeOf(sub.name))].map(([name, members]) => ({
    name, members, isGroup: name !== members[0].name,
    state: members.reduce((worst, sub) => (urgency(sub.state) < urgency(worst) || worst === "merged" ? sub.state : worst), members[0].state),
    needs: [...new Set(members.flatMap((sub) => sub.needs.map(nodeOf)))].filter((need) => need !== name),
  }));
}

// Of a large graph: what is chosen, failed or running, and the neighbours of those.
function worthDrawing(nodes, selected) {
  if (nodes.length <= MAX_NODES) return nodes;
  const rank = (node) => (node.name === selected ? 0 : urgency(node.state));
  const centre = nodes.filter((node) => rank(node) <= urgency("processing")).sort((a, b) => rank(a) - rank(b)).slice(0, 24);
  const names = new Set(centre.map((node) => node.name));
  const needed = new Set(centre.flatMap((node) => node.needs));
  const near = nodes.filter((node) => !names.has(node.name) && (needed.has(node.name) || node.needs.some((need) => names.has(need))));
  const kept = new Set([...centre, ...near].slice(0, MAX_NODES));
  return nodes.filter((node) => kept.has(node));
}

const NODE = { w: 156, h: 30, dx: 164, dy: 38, gap: 40 };

function placeNodes(nodes) {
  const depths = new Map();
  const levels = [];
  for (const node of nodes) depths.set(node.name, node.needs.reduce((most, need) => Math.max(most, (depths.get(need) ?? -1) + 1), 0));
  // Each then moves up to its first dependent, so that fewer edges pass behind other nodes.
  const latest = new Map();
  for (const node of nodes.toReversed()) {
    const depth = Math.max(latest.get(node.name) ?? 0, depths.get(node.name));
    for (const need of node.needs) latest.set(need, Math.min(latest.get(need) ?? depth, depth - 1));
    (levels[depth] ??= []).unshift(node);
  }
  // A level that is too tall wraps into further columns.
  const rows = Math.min(levels.reduce((most, level) => Math.max(most, level.length), 1), 8);
  const places = new Map();
  let x = 16;
  for (const level of levels.filter(Boolean)) {
    const top = 14 + (Math.max(rows - level.length, 0) * NODE.dy) / 2;
    level.forEach((node, n) => places.set(node.name, { x: x + Math.floor(n / rows) * NODE.dx, y: top + (n % rows) * NODE.dy }));
    x += Math.ceil(level.length / rows) * NODE.dx + NODE.gap;
  }
  return { places, width: Math.max(x - NODE.gap + 8, 0), height: rows * NODE.dy + 20 };
}

function drawGraph(nodes, selected, choose) {
  const { places, width, height } = placeNodes(nodes);
  const edges = nodes.flatMap((node) => node.needs.filter((need) => places.has(need)).map((need) => {
    const [from, to] = [need, node.name].map((name) => places.get(name));
    const [x, y, endY] = [from.x + NODE.w, from.y + NODE.h / 2, to.y + NODE.h / 2];
    return el("path", { class: [need, node.name].includes(selected) ? "edge near" : "edge", d: `M${x} ${y} C${x + 22} ${y} ${to.x - 22} ${endY} ${to.x} ${endY}` });
  }));
  const boxes = nodes.map((node) => {
    const { x, y } = places.get(node.name);
    const times = node.isGroup ? ` ×${node.members.length.toLocaleString("en")}` : "";
    const name = node.isGroup ? node.name.slice(0, -1) : node.name;
    return el("g", {
      class: `node ${node.state}${node.members.some((sub) => sub.name === selected) ? " selected" : ""}`, transform: `translate(${x} ${y})`,
      role: "button", tabindex: 0, "data-subplan": node.name, "data-focus": node.name, onclick: () => choose(node),
      onkeydown: (event) => { if (["Enter", " "].includes(event.key)) { event.preventDefault(); choose(node); } },
    },
    el("title", {}, `${name}${times}: ${word(node.state)}`),
    el("rect", { width: NODE.w, height: NODE.h, rx: 6 }),
    el("text", { class: "glyph", x: 15, y: 19 }, MARKS[node.state]),
    el("text", { x: 28, y: 19 }, shorten(name, 17 - times.length) + times));
  });
  return el("svg", { width, height, role: "group", "aria-label": "Dependency graph" }, edges, boxes);
}

function drawTimeline(subplans, critical, selected, now) {
  if (subplans.length === 0) return note("No subplan matches.");
  const span = ([from, to]) => [Date.parse(from), to ? Date.parse(to) : now];
  // The times are in UTC, so their text sorts as they do.
  const attempts = subplans.flatMap((sub) => sub.attempts);
  const start = Date.parse(attempts.reduce((least, [from]) => (from < least ? from : least), "z")) || now;
  const end = Date.parse(attempts.reduce((most, [, to]) => ((to ?? "z") > most ? to ?? "z" : most), "")) || now;
  const total = Math.max(end - start, 1);
  const percent = (ms) => `${(100 * Math.max(ms, 0)) / total}%`;
  const ticks = [0, 0.5, 1].map((share) => el("span", {}, duration(share * total)));
  const axis = el("div", { class: "row axis" }, el("span", { class: "label" }), el("span", { class: "track" }, ticks), el("span", { class: "time" }));
  return [axis, paged(subplans, (sub) => {
    const bars = sub.attempts.map((attempt, n) => {
      const [from, to] = span(attempt);
      return el("span", { class: `span ${attempt[2]}`, style: { left: percent(from - start), width: percent(to - from) }, title: `attempt ${n + 1}: ${word(attempt[2])}` });
    });
    const spent = sub.attempts.map(span).reduce((sum, [from, to]) => sum + to - from, 0);
    const row = link({ ...place(), subplan: sub.name, rival: null },
      el("span", { class: "label", title: sub.name }, mark(sub.state), sub.name, critical.has(sub.name) && " ◆"),
      el("span", { class: "track" }, bars),
      el("span", { class: "time" }, sub.cached ? "reused" : sub.attempts.length > 0 && duration(spent)));
    row.className = `row${critical.has(sub.name) ? " critical" : ""}${sub.name === selected ? " selected" : ""}`;
    return row;
  })];
}

function drawTrouble(status, subplans) {
  const checks = status.checks.filter((check) => !check.passed);
  const rows = [
    status.error && item("failed", linked(status.error)),
    ...checks.map((check) => item("failed", el("code", {}, check.command), blame(check))),
    ...subplans.filter(isTrouble).slice(0, 8).map((sub) => item(sub.state, subplanLink(sub.name), faint(sub.error ? linked(sub.error) : sub.state === "conflicted" && "collides with what has merged"))),
  ].filter(Boolean);
  const waits = status.waiting.slice(0, 20).map((one) => item("waiting", one.text, faint(one.subplan ? subplanLink(one.subplan) : "no more agents start")));
  return [
    waits.length > 0 && [el("h2", {}, "Waiting for you"), el("div", { class: "card padded" }, waits)],
    rows.length > 0 && [el("h2", {}, "What went wrong"), el("div", { class: "card padded" }, rows)],
  ];
}

function blame(check) {
  if (check.passed || check.failed_on_base) return faint(check.passed ? "passed" : "already fails on the base");
  return check.culprits.length > 0 ? faint("broken by ", joined(check.culprits.map((name) => subplanLink(name)))) : faint("failed");
}

const MARKED = /^<{7} ours\r?\n([^]*?)^\|{7} base\r?\n([^]*?)^={7}\r?\n([^]*?)^>{7} theirs\r?\n/m;

// `marked` is the whole file between markers, where the server could make that.
function drawConflict(conflict, marked, take) {
  const who = (names) => el("div", { class: "who" }, names.length > 0 ? el("span", {}, joined(names.map((name) => subplanLink(name)))) : "merged so far",
    take && names.length > 0 && button("Take", () => take(names.at(-1), conflict.path), { "aria-label": `Take ${names.at(-1)}` }));
  const cell = (text, kind) => el("pre", { class: kind }, text || "(no lines)");
  const around = (lines) => lines.length > 0 && el("pre", { class: "around" }, lines.join(""));
  const parts = marked?.split(MARKED) ?? [];
  const rows = [];
  for (let n = 1, line = 1; n < parts.length; n += 4) {
    const [before, ours, base, theirs, after] = parts.slice(n - 1, n + 4).map((text) => text.match(/.*\r?\n|.+$/g) ?? []);
    line += before.length;
    rows.push(el("div", { class: "around faint" }, `line ${line}`), around(before.slice(-3)),
      cell(ours.join(""), "side"), cell(base.join(""), "base"), cell(theirs.join(""), "side"), around(after.slice(0, 3)));
    line += ours.length;
  }
  const logged = conflict.hunks.map((hunk) => [el("div", { class: "around faint" }, `line ${hunk.line}`), cell(hunk.ours, "side"), cell(hunk.theirs, "side")]);
  return el("div", { class: "card conflict" },
    el("p", {}, mark("conflicted"), el("code", {}, conflict.path), el("span", { class: "faint" }, ` · ${conflict.note ?? conflict.kind}`)),
    el("div", { class: `sides${rows.length > 0 ? " three" : ""}` },
      who(conflict.subplans.slice(0, -1)), rows.length > 0 && el("div", { class: "who" }, "the base"), who(conflict.subplans.slice(-1)), rows.length > 0 ? rows : logged));
}

function drawRivals(sub, take) {
  const line = (rival) => el("tr", {},
    el("th", { scope: "row" }, mark(rival.state), rival.name, rival.name === sub.winner && " ★", faint(rival.error ?? shorten(rival.work, 80))),
    el("td", {}, rival.state === "complete" ? "passed" : word(rival.state)), el("td", {}, String(rival.score ?? "")),
    el("td", {}, rival.files != null && link({ ...place(), tab: "changes", rival: rival.name }, `${count(rival.files, "file")}, +${rival.added} −${rival.removed}`)),
    el("td", {}, rival.name === sub.winner ? "chosen" : take && rival.files != null && button("Take", () => take(rival.name), { "aria-label": `Take ${rival.name}` })));
  const head = el("tr", {}, ["Rival", "Verdict", "Score", "Change", "Choice"].map((title) => el("th", { scope: "col" }, title)));
  return [el("h2", {}, `Rivals of ${sub.name}`), el("div", { class: "card" }, el("table", {}, head, sub.rivals.map(line)))];
}

function choice(key, chosen, choose, state, ...body) {
  const attributes = { class: "item", "aria-pressed": String(key === chosen), "data-focus": `choice ${key}`, onclick: () => choose(key) };
  return el("button", attributes, mark(state), el("div", {}, ...body));
}

function drawPlanDetails(status, chosen, choose) {
  const verdicts = { verified: "verified", unverified: "not verified", failed: "failed", advisory: "advisory" };
  const judged = (text, verdict) => item(verdict, text, faint(verdicts[verdict]));
  return [
    section("Checks", status.checks.map((check) =>
      choice(check.command, chosen, choose, check.passed ? "verified" : "failed", el("code", {}, check.command), faint([check.passed ? "passed" : "failed", check.saw].filter(Boolean).join(", "))))),
    spending(status.cost, status.tokens) && section("Spent", [item("advisory", spending(status.cost, status.tokens),
      faint(spending(status.max_cost, status.max_tokens) && `the cap is ${spending(status.max_cost, status.max_tokens)}`))]),
    section("Deliveries", status.deliveries.map((one) =>
      item(one.error ? "failed" : one.checked ? "verified" : "unverified", one.url ? outsideLink(one.url) : one.branch ? `the branch ${one.branch}` : "your files",
        faint(`${word(one.state)}, ${one.error ?? (one.checked ? "checked" : "unchecked")}`)))),
    status.definition_of_done.trim() && section("Definition of done", status.decisions.map((decision) => judged(decision.text, decision.verdict))),
    section("Invariants", status.invariants.map((rule) => judged(rule.text, rule.enforcement === "advisory" ? "advisory" : rule.verdict))),
    section("Parameters", Object.entries(status.params).map(([name, value]) => item("advisory", `${name} = ${value}`))),
    section("Sandboxes", status.sandbox_refs.map((ref) =>
      item("advisory", `${ref.boundary}: ${ref.strategy}`, faint(ref.namespace ? "at its own path, in a namespace" : "without a namespace")))),
  ];
}

function drawSubplanDetails(sub, chosen, choose, buttons) {
  const calls = sub.tool_calls.filter((call) => call.id);
  const callState = { completed: "complete", failed: "errored" };
  return [
    el("section", {},
      el("div", { class: "heading" }, el("h2", { class: "subplan" }, sub.name), pill(sub.state, word(sub.state)),
        button("✕", () => go({ subplan: null, rival: null }), { class: "quiet", "aria-label": "Back to the whole plan" })),
      sub.needs.length > 0 && faint("after ", joined(sub.needs.slice(0, 20).map((name) => subplanLink(name))), sub.needs.length > 20 && ` and ${sub.needs.length - 20} more`),
      faint(spending(sub.cost, sub.tokens)),
      sub.cached && faint("reused from plan ", link({ plan: sub.source.plan }, sub.source.plan)),
      sub.error && sub.error !== sub.attempts.at(-1)?.error && faint(linked(sub.error)),
      el("pre", { class: "card work", tabindex: 0 }, sub.work), el("div", { class: "chips" }, buttons)),
    section("Attempts", sub.attempts.map((attempt) => choice(attempt.number, chosen, choose, attempt.state,
      `Attempt ${attempt.number}${attempt.rival ? `, ${attempt.rival}` : ""}: ${word(attempt.state)}`, faint(attempt.error ?? (attempt.worker && `on ${attempt.worker}`)),
      faint(spending(attempt.cost, attempt.tokens))))),
    section("Amendments", sub.amendments.map((one, n) =>
      choice(`amendment ${n + 1}`, chosen, choose, one.error ? "errored" : "complete", one.text ? `${one.how}: ${one.text}` : "edited", faint(one.error ?? `by ${one.user}`)))),
    section("Tool calls", paged(calls, (call) => item(callState[call.status] ?? "processing", call.title, faint(call.tool)))),
  ];
}
