// What the page knows. The address says what to show, a source supplies it, and `redraw` draws all of it again.

import { addressOf } from "page/elements";
import { reportSource, serverSource } from "page/sources";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";

const embedded = JSON.parse(document.getElementById("data").textContent);
export const isReport = Boolean(embedded);
export const source = embedded ? reportSource(embedded) : serverSource(noteReach);

export const state = {
  rows: null,
  needs: null,
  // The plan that is shown, with its chosen subplan as `sub`.
  view: null,
  campaign: null,
  dialog: null,
  problem: null,
  // What the last action left undone.
  remark: null,
  offline: null,
  // Counts the times that the server came back.
  epoch: 0,
  // The last finished result of the plan that the user was shown, and whether they have asked for the next.
  shown: null,
  awaited: null,
};

// `view` is the one that is on the screen.
export const drawing = { draw() {}, isHeld: false, isOwed: false, view: null };

// Nothing moves while a button of the pointer is down, or the click would be lost.
export function redraw() {
  drawing.isOwed = drawing.isHeld;
  if (drawing.isHeld) return;
  drawing.view = state.view;
  drawing.draw();
}

export function update(changes) {
  Object.assign(state, changes);
  redraw();
}

export function place() {
  const fields = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const { plan, campaign, needs, tab, subplan, rival, show } = fields;
  return {
    plan,
    campaign,
    needs,
    tab,
    subplan,
    rival,
    show,
    at: Number(fields.at) || null,
    since: Number(fields.since) || null,
  };
}

export function go(changes) {
  const chosen = "subplan" in changes ? { show: null } : {};
  history.replaceState(null, "", addressOf({ ...place(), ...chosen, ...changes }));
  refresh();
}

export function complain(error) {
  if (!error?.offline) update({ problem: error?.message });
}

function noteReach(why) {
  if (why === state.offline) return;
  update({ offline: why, epoch: state.epoch + Number(!why) });
  if (!why) refresh();
}

// What `load` gives, asked again whenever `key` changes. Until then it is the last, so nothing blinks.
export function useLoaded(key, load) {
  const [loaded, setLoaded] = useState({ key: null, value: null });
  const wanted = key && JSON.stringify(key);
  useLayoutEffect(() => {
    let isWanted = true;
    if (wanted) load().then((value) => isWanted && setLoaded({ key: wanted, value }), complain);
    return () => {
      isWanted = false;
    };
  }, [wanted, state.epoch]);
  return [loaded.value, loaded.key === wanted];
}

export function useTitle(title) {
  useEffect(() => {
    document.title = `${title} · eventplan`;
  }, [title]);
}

// By the key, while a component is on the page.
export function useKeys(keys) {
  useLayoutEffect(() => {
    function heard(event) {
      const isTyping = event.target.matches?.("textarea, select, input:not([type=checkbox], [type=range])");
      if (event.ctrlKey || event.metaKey || event.altKey || state.dialog || isTyping || !Object.hasOwn(keys, event.key))
        return;
      event.preventDefault();
      keys[event.key]();
    }
    document.addEventListener("keydown", heard);
    return () => document.removeEventListener("keydown", heard);
  });
}

async function loadPlan({ plan, subplan, at }) {
  const view = await source.view(plan, at);
  const { id, passed, version, tree, live } = view.status;
  // Its runner died, and the log does not know that yet.
  const isStopped = !(live || at);
  const stateOf = (logged) => (isStopped && logged === "processing" ? "interrupted" : logged);
  view.subplans = view.rows.map(([name, logged, needs, attempts, cached, error]) => ({
    name,
    state: stateOf(logged),
    needs,
    attempts,
    cached,
    error,
  }));
  view.sub = view.subplans.some((one) => one.name === subplan) ? await source.subplan(id, version, subplan) : null;
  if (view.sub) {
    const attempts = view.sub.attempts.map((one) => ({ ...one, state: stateOf(one.state) }));
    view.sub = { ...view.sub, state: stateOf(view.sub.state), attempts };
  }
  if (place().plan !== plan) return;
  if (state.view?.status.id !== id) Object.assign(state, { shown: null, problem: null, remark: null });
  if (!at && passed && (!state.shown || state.awaited === id || state.shown.tree === tree)) {
    state.shown = { tree, version };
  }
  if (!at && !live && state.awaited === id) state.awaited = null;
  // Chosen once, so that the tab does not change under the reader when a run ends.
  const isReviewable = passed && tree !== view.base;
  const tab = place().tab ?? (view.pulls.length > 0 ? "pulls" : isReviewable ? "changes" : "run");
  history.replaceState(null, "", addressOf({ ...place(), tab }));
  update({ view: { ...view, asked: plan, at, now: Date.now() } });
}

async function load() {
  const here = place();
  if (here.campaign) {
    update({ campaign: { ...(await source.campaign(here.campaign, "view")), asked: here.campaign } });
  } else if (here.plan) {
    await loadPlan(here);
  } else {
    redraw();
  }
}

// However fast events or drags arrive, one load is in flight and at most one more is owed.
let loading = Promise.resolve();
let owed = null;
export function refresh() {
  owed ??= loading.then(() => {
    owed = null;
    loading = load().catch(complain);
    return loading;
  });
  return owed;
}

export async function refreshLists() {
  try {
    update({ rows: await source.list(), needs: await source.needs() });
  } catch (error) {
    return complain(error);
  }
  const { plan, campaign, needs } = place();
  if (plan || campaign || needs || state.rows.length === 0) return;
  go(state.needs.length > 0 ? { needs: 1 } : { plan: state.rows[0].plan, campaign: state.rows[0].campaign });
}

const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));

// By asking, as a browser allows six open connections to a server, whatever the number of its tabs.
export async function keep(ask, ms) {
  while (true) {
    const started = performance.now();
    await ask();
    // Leave the machine to the run that is being watched.
    await pause(Math.max(document.hidden ? 3000 : ms, 2 * (performance.now() - started)));
  }
}

export async function refreshIfMoved() {
  const { view } = state;
  if (!view || view.asked !== place().plan) return;
  const pulse = await source.pulse(view.status.id).catch(complain);
  // Output grows without any event.
  if (pulse && (pulse.last !== view.last || (!view.at && (pulse.live || view.status.live)))) await refresh();
}
