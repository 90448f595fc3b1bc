// The page: the address says what to show, a source supplies it, and draw.js draws it.

const $ = (id) => document.getElementById(id);
const embedded = JSON.parse($("data").textContent);
const source = embedded ? reportSource(embedded) : serverSource();
const LABELS = { resolve: "Rerun conflicts", resume: "Resume", retry: "Retry", apply: "Apply", undo: "Undo", cancel: "Cancel" };

let plans = [];
let view = null;
// The attempt or check whose output is shown.
let chosen = null;
let unfollow = null;
let verified = "";
const drawn = new Map();

function place() {
  const fields = new URLSearchParams(location.hash.slice(1));
  return { plan: fields.get("plan"), subplan: fields.get("subplan"), at: Number(fields.get("at")) || null };
}

function go(changes) {
  const fields = Object.entries({ ...place(), ...changes }).filter(([, value]) => value);
  history.replaceState(null, "", `#${new URLSearchParams(fields)}`);
  if ("subplan" in changes) chosen = null;
  refresh();
}

function complain(error) {
  $("problem").hidden = !error;
  $("problem").textContent = error ? error.message : "";
}

// Redraw a part only when its values change, so that selection, scrolling and focus survive.
function show(id, values, draw) {
  const key = JSON.stringify(values);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const focused = $(id).contains(document.activeElement) && document.activeElement.dataset.focus;
  $(id).replaceChildren(...[draw()].flat().filter(Boolean));
  if (focused) [...$(id).querySelectorAll("[data-focus]")].find((node) => node.dataset.focus === focused)?.focus();
}

async function act(action, body = {}) {
  complain(null);
  await source.act(view.status.id, action, body).catch(complain);
  refresh();
  refreshPlans();
}

const button = (label, action, body, kind) => el("button", { class: kind, "data-focus": label, onclick: () => act(action, body) }, label);
const inOrder = () => view.status.subplans.toSorted((a, b) => a.index - b.index);

function stateText({ phase, state, live }, atLatest) {
  const stalled = atLatest && !live && ["queued", "processing"].includes(state);
  return `${phase} ${state}${stalled ? ", not running" : ""}`;
}

function drawHeader(at) {
  const { status, event, last, actions } = view;
  document.title = `${status.name} · eventplan`;
  $("name").textContent = status.name;
  $("state").replaceChildren(pill(status.state, stateText(status, !at)));
  $("about").textContent = `${status.id} · ${status.user} · ${new Date(status.created_at).toLocaleString()}`;
  $("slider").max = last;
  $("slider").value = place().at ?? last;
  $("slider").setAttribute("aria-valuetext", event.text);
  $("version").textContent = `event ${status.version} of ${last}`;
  $("latest").disabled = !at;
  $("moment").textContent = `${event.at.slice(11, 23)}Z  ${event.text}`;
  show("actions", actions, () => actions.map((action) =>
    button(LABELS[action], action, action === "resolve" ? { rerun: true } : {}, ["cancel", "undo"].includes(action) ? null : "primary")));
}

function drawPlan(selected) {
  const { status, actions } = view;
  const subplans = inOrder();
  const states = subplans.map((sub) => [sub.name, sub.state, sub.attempt]);
  const now = status.live ? Date.now() : Date.parse(view.event.at);
  const counts = Object.entries(Object.groupBy(subplans, (sub) => sub.state));
  $("counts").textContent = counts.map(([state, subs]) => `${MARKS[state]} ${subs.length} ${state}`).join("  ·  ");
  show("graph", [states, selected], () => drawGraph(subplans, selected, $("graph").clientWidth));
  show("timeline", [status.id, states, selected, now], () => drawTimeline(subplans, new Set(view.critical), selected, now));
  const take = actions.includes("resolve") && ((name) => act("resolve", { take: name }));
  show("conflicts", [status.conflicts, status.discarded, actions], () => [
    section("Conflicts", status.conflicts.slice(0, 100).map((conflict) => drawConflict(conflict, take))),
    section("Discarded by the merge", status.discarded.slice(0, 100).map((conflict) => drawConflict(conflict))),
  ]);
}

// Returns the title and the query of the output to show, if any.
function drawDetails(sub) {
  const { status, actions } = view;
  const choose = (key) => { chosen = key; refresh(); };
  if (!sub) {
    const check = status.checks.find((one) => one.command === chosen) ?? status.checks.find((one) => !one.passed);
    show("details", [{ ...status, subplans: 0, head: 0, version: 0, updated_at: 0 }, chosen], () => drawPlanDetails(status, check?.command, choose));
    return check && ["Output of the check", { stored: check.output }];
  }
  const attempt = sub.attempts.find((one) => one.number === chosen) ?? sub.attempts.at(-1);
  const buttons = [
    actions.includes("cancel") && ["queued", "processing"].includes(sub.state) && button("Cancel subplan", "cancel", { subplan: sub.name }),
    actions.includes("retry") && ["errored", "cancelled"].includes(sub.state) && button("Retry subplan", "retry", { subplan: sub.name }),
  ];
  show("details", [sub, chosen, actions], () => drawSubplanDetails(sub, attempt?.number, choose, buttons, () => go({ subplan: null })));
  if (sub.cached) return ["Output", { stored: sub.source.output }];
  return attempt && [`Output of attempt ${attempt.number}`, { stored: attempt.output, subplan: sub.name, attempt: attempt.number }];
}

async function drawOutput(wanted) {
  $("output-section").hidden = !wanted;
  if (!wanted) return;
  const { text, note } = await source.output(view.status.id, wanted[1]);
  const box = $("output");
  const pinned = drawn.get("output-title") !== JSON.stringify(wanted) || box.scrollTop + box.clientHeight > box.scrollHeight - 20;
  show("output-title", wanted, () => wanted[0]);
  show("output", [text, note], () => [faint(note ?? (!text && "Nothing printed.")), text.replace(/\x1b\[[0-9;]*m/g, "")]);
  if (pinned) box.scrollTop = box.scrollHeight;
}

async function drawChain() {
  const { status, last } = view;
  const key = `${status.id} ${status.live ? "live" : last}`;
  if (verified === key) return;
  verified = key;
  $("chain").className = "";
  $("chain").textContent = "verifying…";
  const result = await source.verify(status.id);
  if (verified !== key) return;
  $("chain").className = result.ok ? "verified" : "failed";
  $("chain").textContent = result.ok ? `✓ chain verifies to event ${result.events}, ${result.head.slice(0, 12)}` : `✕ ${result.problem}`;
}

async function load() {
  const { plan, subplan, at } = place();
  if (!plan) return;
  const previous = view?.status.id;
  document.querySelector("main").hidden = false;
  view = await source.view(plan, at);
  const id = view.status.id;
  if (id !== previous) {
    unfollow?.();
    unfollow = source.follow?.(id, view.position, refresh);
    complain(null);
  }
  const sub = view.status.subplans.find((one) => one.name === subplan);
  drawHeader(at);
  drawPlan(sub?.name);
  drawChain().catch(complain);
  const [diff] = await Promise.all([source.diff(id, at, sub?.name), drawOutput(drawDetails(sub))]);
  $("diff-title").textContent = sub ? `Changes by ${sub.name}` : "Merged changes";
  show("diff", diff, () => drawDiff(diff));
}

// However fast events or drags arrive, one load is in flight and at most one more is owed.
let loading = false;
let owed = false;
async function refresh() {
  owed = true;
  if (loading) return;
  loading = true;
  while (owed) {
    owed = false;
    const started = performance.now();
    await load().catch(complain);
    // Leave the machine to the run that is being watched.
    if (view?.status.live) await new Promise((wake) => setTimeout(wake, Math.min(2 * (performance.now() - started), 1000)));
  }
  loading = false;
}

async function refreshPlans() {
  plans = await source.plans().catch(() => plans);
  $("empty").hidden = plans.length > 0;
  if (!place().plan && plans.length > 0) go({ plan: plans[0].id });
  const current = place().plan;
  show("plans", [plans.map((plan) => [plan.id, plan.state, plan.phase, plan.live]), current], () => plans.map((plan) =>
    el("a", { href: `#${new URLSearchParams({ plan: plan.id })}`, "aria-current": plan.id === current ? "page" : null, "data-focus": plan.id },
      el("div", {}, mark(plan.state), plan.name), faint(stateText(plan, true)))));
}

function goToEvent(version) {
  go({ at: version >= view.last ? null : Math.max(version, 1) });
}

function moveSelection(step) {
  const names = inOrder().map((sub) => sub.name);
  go({ subplan: names[Math.min(Math.max(names.indexOf(place().subplan) + step, 0), names.length - 1)] });
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("[data-subplan]");
  if (target) go({ subplan: target.dataset.subplan });
});
document.addEventListener("keydown", (event) => {
  if (!view || event.ctrlKey || event.metaKey) return;
  const version = place().at ?? view.last;
  const node = event.target.dataset?.subplan;
  const keys = {
    j: () => moveSelection(1), k: () => moveSelection(-1), Escape: () => go({ subplan: null }),
    "[": () => goToEvent(version - 1), "]": () => goToEvent(version + 1),
    ...(node && { Enter: () => go({ subplan: node }), " ": () => go({ subplan: node }) }),
  };
  if (!keys[event.key]) return;
  event.preventDefault();
  keys[event.key]();
});
$("slider").oninput = () => goToEvent(Number($("slider").value));
$("latest").onclick = () => go({ at: null });
$("theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
window.onhashchange = () => { chosen = null; refresh(); refreshPlans(); };

refreshPlans();
refresh();
if (!embedded) {
  // Output grows, and a runner can die, without any event.
  setInterval(() => view?.status.live && refresh(), 700);
  setInterval(refreshPlans, 2000);
}
