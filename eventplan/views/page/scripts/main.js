// The page: the list of plans, the screen that the address names, and what keeps them up to date.

import { Campaign } from "page/campaign";
import { Dialog } from "page/dialogs";
import { addressOf, button, el, faint, mark } from "page/elements";
import { paged } from "page/lists";
import { Needs } from "page/needs";
import { Plan } from "page/plan";
import {
  drawing,
  isReport,
  keep,
  place,
  redraw,
  refresh,
  refreshIfMoved,
  refreshLists,
  state,
  useKeys,
} from "page/state";
import { render } from "preact";

/** @returns {HTMLElement} */
const find = (selector) => document.querySelector(selector);

function switchTheme() {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
}

function navigation(here) {
  const entry = (fields, isCurrent, ...body) =>
    el("a", { key: addressOf(fields), href: addressOf(fields), "aria-current": isCurrent ? "page" : null }, ...body);
  const row = ({ plan, campaign, name, state: standing, words }) =>
    entry(
      { plan, campaign },
      (plan ?? campaign) === (here.campaign ?? here.plan),
      el("div", {}, mark(standing), name),
      faint(words ?? "a campaign"),
    );
  const waiting = state.needs?.length ?? 0;
  const keys = (names, text) =>
    el(
      "div",
      {},
      names.split(" ").map((name) => [el("kbd", {}, name), " "]),
      text,
    );
  return el(
    "nav",
    { "aria-label": "Plans and campaigns" },
    el(
      "div",
      { class: "brand" },
      "eventplan",
      button("◐", switchTheme, { class: "quiet", "aria-label": "Switch between light and dark" }),
    ),
    !isReport &&
      el(
        "div",
        { id: "inbox" },
        entry(
          { needs: 1 },
          here.needs,
          "Needs you",
          el("span", { class: `pill ${waiting ? "waiting" : "queued"}` }, String(waiting)),
        ),
      ),
    el("div", { id: "plans" }, paged(state.rows ?? [], row)),
    el(
      "div",
      { class: "keys" },
      keys("j k", "subplans"),
      keys("n p", "files"),
      keys("v", "seen"),
      keys("[ ]", "events"),
      keys("/", "filter"),
      keys("Esc", "whole plan"),
    ),
  );
}

function screen(here) {
  const { view, campaign } = state;
  if (here.campaign) return campaign?.asked === here.campaign && el(Campaign, { key: here.campaign, campaign });
  if (here.plan) return view?.asked === here.plan && el(Plan, { key: here.plan, view });
  if (here.needs) return el(Needs, {});
  return (
    state.rows?.length === 0 &&
    el("p", { id: "empty" }, "No plans yet. Start one with ", el("code", {}, "eventplan run"), ".")
  );
}

function Page() {
  const here = place();
  useKeys({ "/": () => find("[id$=-filter]")?.focus() });
  return [
    button("Skip the list of plans", () => find("main").focus(), { id: "skip" }),
    navigation(here),
    el(
      "main",
      { tabindex: -1 },
      el("p", { id: "offline", role: "status", hidden: !state.offline }, state.offline),
      screen(here),
      // Below the screen, so that no button moves when one comes.
      el("p", { id: "problem", role: "alert", hidden: !state.problem }, state.problem),
      el("p", { id: "remark", class: "notice", role: "status", hidden: !state.remark }, state.remark),
    ),
    state.dialog && el(Dialog, { key: state.dialog.draft, ...state.dialog }),
  ];
}

drawing.draw = () => render(el(Page, {}), find("#page"));

function release() {
  drawing.isHeld = false;
  // After the click.
  setTimeout(() => drawing.isOwed && redraw());
}

addEventListener("pointerdown", ({ button: which, target }) => {
  drawing.isHeld =
    which === 0 &&
    target instanceof Element &&
    Boolean(target.closest("a, button, label, summary, .node, [type=checkbox]"));
});
for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, release);
// The second click of a double click would land on whatever the first has brought there.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button:not(.gap *)"))) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);
addEventListener("hashchange", () => {
  Object.assign(state, { remark: null, dialog: null });
  refresh();
});

refresh();
if (isReport) {
  refreshLists();
} else {
  keep(refreshIfMoved, 300);
  keep(() => Promise.all([refreshLists(), place().campaign && refresh()]), 1500);
}
