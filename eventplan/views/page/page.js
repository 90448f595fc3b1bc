// The page: the address says what to show, a source supplies it, and the other scripts draw it.

const embedded = JSON.parse($("data").textContent);
const source = embedded ? reportSource(embedded) : serverSource(noteReach);

let view = null;
// The attempt, amendment or check whose output is shown, and the state that the list is kept to.
let chosen = null;
let onlyState = null;
let unfollow = null;
let verified = "";
// The last finished result that the user was shown of this plan.
let shownTree = null;

function place() {
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { ...fields, at: Number(fields.at) || null };
}

function go(changes) {
  history.replaceState(null, "", addressOf({ ...place(), ...changes }));
  if ("subplan" in changes) chosen = null;
  refresh();
}

function complain(error) {
  if (error?.offline) return;
  Object.assign($("problem"), { hidden: !error, textContent: error ? visible(error.message) : "" });
}

function noteReach(why) {
  const back = !why && !$("offline").hidden;
  Object.assign($("offline"), { hidden: !why, textContent: why ?? "" });
  if (!back) return;
  unfollow?.();
  [unfollow, verified] = [null, ""];
  refresh();
}

function showScreen(name) {
  for (const id of ["empty", "campaign", "plan"]) $(id).hidden = id !== name;
}

function drawHeader(at, tab) {
  const { status, event, last, actions } = view;
  if (!at && status.passed && (!shownTree || awaited === status.id)) [shownTree, awaited] = [status.tree, status.live ? awaited : null];
  const unseen = !at && status.passed && shownTree !== status.tree;
  const look = () => { shownTree = status.tree; go({ tab: "changes", subplan: null, rival: null, since: view.revised && 1 }); };
  document.title = `${status.name} · eventplan`;
  show("name", status.name, () => status.name);
  show("state", [status.state, status.words], () => pill(status.state, status.words));
  show("about", [status.id, view.campaign], () => [view.campaign && [link({ campaign: view.campaign }, "its campaign"), " · "],
    `${status.id} · ${status.user} · ${new Date(status.created_at).toLocaleString()}`]);
  Object.assign($("slider"), { max: last, value: place().at ?? last }).setAttribute("aria-valuetext", event.text);
  $("version").textContent = `event ${status.version} of ${last}`;
  $("latest").disabled = !at;
  Object.assign($("moment"), { hidden: !at && !status.live, textContent: visible(`${event.at.slice(11, 23)}Z  ${event.text}`) });
  const url = status.deliveries.findLast((one) => one.url)?.url;
  show("actions", [actions, unseen, url], () => [url && outsideLink(url, "Pull request"), planButtons(actions, unseen)]);
  show("tabs", tab, () => [toggle("Run", tab === "run", () => go({ tab: "run" })), toggle("Changes", tab === "changes", () => go({ tab: "changes" }))]);
  show("notices", [status.warnings, unseen && status.tree], () => [
    unseen && el("p", { class: "notice" }, "The result has changed since you opened it. ", button("See what changed", look)),
    status.warnings.map((text) => el("p", { class: "notice" }, text)),
  ]);
}

function drawSubplans() {
  const { status, subplans } = view;
  const words = $("name-filter").value.toLowerCase();
  const selected = place().subplan;
  const now = status.live ? Date.now() : Date.parse(view.event.at);
  show("counts", [status.id, status.version, onlyState], () => stateChips(subplans.map((sub) => sub.state), onlyState, (state) => { onlyState = state; drawSubplans(); }));
  view.listed = subplans.filter((sub) => (!onlyState || sub.state === onlyState) && sub.name.toLowerCase().includes(words))
    .sort((a, b) => urgency(a.state) - urgency(b.state));
  show("timeline", [status.id, status.version, place(), words, onlyState, now], () => drawTimeline(view.listed, new Set(view.critical), selected, now));
}

function chooseNode(node) {
  if (!node.isGroup) return go({ subplan: node.name, rival: null });
  $("name-filter").value = node.name;
  drawSubplans();
}

async function drawConflicts() {
  const { status, actions } = view;
  const owners = [...Map.groupBy(status.conflicts, (conflict) => conflict.subplans.at(-1))];
  const key = [status.id, status.conflicts, status.discarded, actions];
  if (drawn.get("conflicts") === JSON.stringify(key)) return;
  const files = await Promise.all(owners.slice(0, 5).map(([name]) => source.conflicts(status.id, status.version, name)));
  const take = actions.includes("resolve") && ((name, path) => act("resolve", { take: name, path }));
  show("conflicts", key, () => [
    paged(owners.map((owner, n) => [...owner, files[n] ?? []]), ([name, conflicts, marked]) => el("section", {},
      el("div", { class: "heading" }, el("h2", {}, `Conflicts of ${name}`),
        take && marked.length > 0 && marked.every(([, text]) => text != null) && button("Edit…", () => editConflicts(name, marked), { "aria-label": `Edit the conflicts of ${name}` })),
      paged(conflicts, (conflict) => drawConflict(conflict, new Map(marked).get(conflict.path), take), 20)), 10),
    section("Discarded by the merge", paged(status.discarded, (conflict) => drawConflict(conflict), 20)),
  ]);
}

// Returns the title and the query of the output to show, if any.
function drawDetails(sub) {
  const { status, actions } = view;
  const choose = (key) => { chosen = key; refresh(); };
  show("rivals", [sub?.rivals, sub?.winner, actions], () => sub?.rivals.length > 0 && drawRivals(sub, actions.includes("revise") && ((rival) => takeRival(sub, rival))));
  if (!sub) {
    const check = status.checks.find((one) => one.command === chosen) ?? status.checks.find((one) => !one.passed);
    show("details", [{ ...status, head: 0, version: 0, updated_at: 0 }, chosen], () => drawPlanDetails(status, check?.command, choose));
    return check && ["Output of the check", { stored: check.output }];
  }
  const amendment = sub.amendments.find((_, n) => chosen === `amendment ${n + 1}`);
  const attempt = sub.attempts.find((one) => one.number === chosen) ?? sub.attempts.at(-1);
  show("details", [sub, chosen, actions], () => drawSubplanDetails(sub, amendment ? chosen : attempt?.number, choose, subplanButtons(sub)));
  if (amendment) return [`Output of ${chosen}`, { stored: amendment.output }];
  if (sub.cached) return ["Output", { stored: sub.source.output }];
  if (!attempt) return null;
  const which = attempt.output ? { stored: attempt.output } : { subplan: sub.name, attempt: attempt.number };
  return [`Output of attempt ${attempt.number}`, which];
}

const withoutColours = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r\n?/g, "\n");

async function drawOutput(wanted) {
  $("output-section").hidden = !wanted;
  if (!wanted) return;
  const output = await source.output(view.status.id, wanted[1]);
  const box = $("output");
  const pinned = drawn.get("output-title") !== JSON.stringify(wanted) || box.scrollTop + box.clientHeight > box.scrollHeight - 20;
  show("output-title", wanted, () => wanted[0]);
  show("output", output, () => [faint(output.note ?? (!output.text && "Nothing printed.")), withoutColours(output.text)]);
  if (pinned) box.scrollTop = box.scrollHeight;
}

async function drawRun(sub) {
  const { status, subplans } = view;
  const all = folded(subplans);
  const nodes = worthDrawing(all, sub?.name);
  $("graph-note").textContent = nodes.length < all.length ? `${nodes.length} of ${count(all.length, "node")}: around what is chosen, failed or running` : "";
  $("graph").hidden = nodes.length === 0;
  show("trouble", [status.id, status.version, place()], () => drawTrouble(status, subplans));
  show("graph", [nodes.map((node) => [node.name, node.state, node.members.length]), sub?.name], () => drawGraph(nodes, sub?.name, chooseNode));
  drawSubplans();
  await Promise.all([drawConflicts(), drawOutput(drawDetails(sub))]);
}

async function searchOutput(event) {
  event.preventDefault();
  const matches = await source.search(view.status.id, $("words").value).catch(complain);
  if (!matches) return;
  const line = ([title, subplan, number, text]) => el("div", {},
    faint(subplan ? link({ ...place(), subplan }, title) : title, `, line ${number}`), el("pre", { class: "match" }, withoutColours(text)));
  show("matches", matches, () => [faint(matches.length < 200 ? count(matches.length, "line") : "The first 200 lines"), paged(matches, line)]);
}

async function drawChain() {
  const { status, last } = view;
  const key = `${status.id} ${status.live ? "live" : last}`;
  if (verified === key) return;
  verified = key;
  Object.assign($("chain"), { className: "", textContent: "verifying…" });
  const result = await source.verify(status.id);
  if (verified !== key) return;
  $("chain").className = result.ok ? "verified" : "failed";
  $("chain").textContent = result.ok ? `✓ log verifies, ${result.head.slice(0, 12)}` : `✕ ${result.problem}`;
}

async function load() {
  const { plan, subplan, at } = place();
  if (place().campaign) return loadCampaign(place().campaign);
  if (!plan) return;
  const previous = view?.status.id;
  const next = await source.view(plan, at);
  const { id, passed, version } = next.status;
  next.subplans = next.listed = next.rows.map(([name, state, needs, attempts, cached, error]) => ({ name, state, needs, attempts, cached, error }));
  const sub = next.subplans.some((one) => one.name === subplan) ? await source.subplan(id, version, subplan) : null;
  if (place().plan !== plan) return;
  view = next;
  if (id !== previous) {
    unfollow?.();
    [unfollow, shownTree, onlyState] = [null, null, null];
    show("matches", null, () => null);
    complain(null);
  }
  unfollow ??= source.follow?.(id, view.position, refresh);
  // Chosen once, so that the tab does not change under the reader when a run ends.
  const tab = place().tab ?? (passed && view.status.tree !== view.base ? "changes" : "run");
  history.replaceState(null, "", addressOf({ ...place(), tab }));
  showScreen("plan");
  [$("run").hidden, $("changes").hidden] = [tab === "changes", tab !== "changes"];
  drawHeader(at, tab);
  await (tab === "changes" ? drawChanges(sub) : drawRun(sub));
  // Last, as it reads the whole log.
  setTimeout(() => drawChain().catch(complain), 300);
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

async function refreshList() {
  const rows = await source.list().catch(complain);
  if (!rows) return;
  if (!place().plan && !place().campaign) rows.length > 0 ? go({ plan: rows[0].plan, campaign: rows[0].campaign }) : showScreen("empty");
  const current = place().campaign ?? place().plan;
  show("plans", [rows, current], () => paged(rows, ({ plan, campaign: id, name, state, words }) => {
    const node = link({ plan, campaign: id }, el("div", {}, mark(state), name), faint(words ?? "a campaign"));
    if ((plan ?? id) === current) node.setAttribute("aria-current", "page");
    return node;
  }));
}

const goToEvent = (version) => go({ at: version >= view.last ? null : Math.max(version, 1) });

function moveSelection(step) {
  const names = view.listed.map((sub) => sub.name);
  go({ subplan: names[Math.min(Math.max(names.indexOf(place().subplan) + step, 0), names.length - 1)], rival: null });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || $("dialog").open || event.target.type === "search") return;
  const filter = ["repo-filter", "file-filter", "name-filter"].map($).find((input) => input.checkVisibility());
  const version = place().at ?? view?.last;
  const keys = {
    "/": () => filter?.focus(),
    ...(!$("plan").hidden && {
      j: () => moveSelection(1), k: () => moveSelection(-1), Escape: () => go({ subplan: null, rival: null }),
      "[": () => goToEvent(version - 1), "]": () => goToEvent(version + 1),
    }),
    ...($("changes").checkVisibility() && {
      n: () => stepFile(1), p: () => stepFile(-1), v: () => review.current && setSeen(review.current, !isSeen(review.current)),
    }),
  };
  if (!Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
});
$("skip").onclick = () => document.querySelector("main").focus();
$("slider").oninput = () => goToEvent(Number($("slider").value));
$("latest").onclick = () => go({ at: null });
$("name-filter").oninput = drawSubplans;
$("file-filter").oninput = drawFiles;
$("repo-filter").oninput = drawCampaign;
$("search").onsubmit = searchOutput;
$("theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
window.onhashchange = () => { chosen = null; refresh(); refreshList(); };

refreshList();
refresh();
if (!embedded) {
  // Output grows, and a runner can die, without any event.
  setInterval(() => !place().campaign && view?.status.live && refresh(), 700);
  setInterval(() => { refreshList(); if (place().campaign) refresh(); }, 2000);
}
