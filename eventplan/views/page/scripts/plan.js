// A plan's screen: its heading, its history, and its tabs.

import { planButtons } from "page/actions";
import { failedInLanding, reasonOf } from "page/details";
import { button, el, link, pill, spentOfCap, toggle } from "page/elements";
import { Steady } from "page/lists";
import { Pulls } from "page/pulls";
import { Changes } from "page/review";
import { Run } from "page/run";
import { complain, go, place, redraw, source, state, useKeys, useTitle } from "page/state";
import { useEffect, useState } from "preact/hooks";

function Chain({ id, version }) {
  const [result, setResult] = useState(null);
  useEffect(() => {
    // Last, as it reads the whole log.
    const timer = setTimeout(() => source.verify(id).then(setResult, complain), 300);
    return () => clearTimeout(timer);
  }, [version, state.epoch]);
  if (!result) return el("span", { id: "chain" }, "verifying…");
  const text = result.ok ? `✓ log verifies, ${result.head.slice(0, 12)}` : `✕ ${result.problem}`;
  return el("span", { id: "chain", class: result.ok ? "verified" : "failed" }, text);
}

function notices({ status }, isUnseen) {
  function look() {
    const since = state.shown.version;
    state.shown = { tree: status.tree, version: status.version };
    go({ tab: "changes", subplan: null, rival: null, since });
  }

  const output = (check) =>
    link({ ...place(), tab: "run", subplan: null, show: `landing ${check.command}` }, "Its output");
  return el(
    "div",
    { id: "notices" },
    isUnseen &&
      el("p", { class: "notice" }, "The result has changed since you opened it. ", button("See what changed", look)),
    failedInLanding(status).map((check) =>
      el("p", { class: "problem" }, `It did not land: ${reasonOf(check)} `, output(check)),
    ),
    status.warnings.map((text) => el("p", { class: "notice" }, text)),
  );
}

function moment({ status, event, at }) {
  const checks = status.running.filter((job) => job.kind !== "attempt").map((job) => `the ${job.kind} ${job.command}`);
  const text = checks.length > 0 ? `Running ${checks.join(", ")}` : `${event.at.slice(11, 23)}Z  ${event.text}`;
  return el("p", { id: "moment" }, (at || status.live) && text);
}

export function Plan({ view }) {
  const { status, event, last, at, pulls, home } = view;
  const { tab } = place();
  const version = place().at ?? last;
  const isUnseen = !at && status.passed && state.shown?.tree !== status.tree;
  const goToEvent = (wanted) => {
    go({ at: wanted >= last ? null : Math.max(wanted, 1) });
    redraw();
  };
  useTitle(home ? `${home.name}: ${status.name}` : status.name);
  useKeys({
    Escape: () => go({ subplan: null, rival: null }),
    "[": () => goToEvent((place().at ?? last) - 1),
    "]": () => goToEvent((place().at ?? last) + 1),
  });
  const tabs = {
    run: "Run",
    changes: "Changes",
    pulls: pulls.length > 0 && (pulls.length > 1 ? "Pull requests" : "Pull request"),
  };
  const slider = {
    id: "slider",
    type: "range",
    min: 1,
    max: last,
    value: version,
    "aria-label": "Event",
    "aria-valuetext": event.text,
  };
  return el(
    "div",
    { id: "plan" },
    el(
      "header",
      {},
      el(
        "div",
        { class: "title" },
        el("h1", { id: "name" }, home && `${home.name}: `, status.name),
        el("span", { id: "state", role: "status" }, pill(status.state, status.words)),
        el(Steady, { id: "actions", class: "actions", growsLeft: true, items: planButtons(view.actions, isUnseen) }),
      ),
      el(
        "p",
        { class: "about" },
        home && link({ campaign: home.campaign }, "its campaign"),
        el("span", {}, `${status.id} · ${status.user} · ${new Date(status.created_at).toLocaleString()}`),
        el(Chain, { id: status.id, version: status.live ? "live" : last }),
        spentOfCap(status),
      ),
      notices(view, isUnseen),
      el(
        "div",
        { class: "scrubber" },
        el(
          "span",
          { id: "tabs" },
          Object.entries(tabs).map(([name, label]) => label && toggle(label, tab === name, () => go({ tab: name }))),
        ),
        el("input", { ...slider, onInput: (input) => goToEvent(Number(input.target.value)) }),
        el("span", { id: "version" }, `event ${status.version} of ${last}`),
        button("Latest", () => go({ at: null }), { id: "latest", disabled: !at }),
      ),
      moment(view),
    ),
    el({ changes: Changes, pulls: Pulls }[tab] ?? Run, { view, isUnseen }),
  );
}
