// The Run tab: what went wrong, the graph, the subplans, and a search of their output.

import { Conflicts } from "page/conflicts";
import { blame, Details, Rivals, withoutColours } from "page/details";
import {
  addressOf,
  count,
  duration,
  el,
  faint,
  filterBox,
  item,
  link,
  longName,
  mark,
  note,
  word,
} from "page/elements";
import { Graph } from "page/graph";
import { linked, subplanLink, toSubplan } from "page/links";
import { paged, stateChips, useOrder } from "page/lists";
import { NeedCards } from "page/needs";
import { complain, go, place, source, state, useKeys } from "page/state";
import { useRef, useState } from "preact/hooks";

const MOST_MATCHES = 200;

function timeline(subplans, critical, selected, now) {
  if (subplans.length === 0) return note("No subplan matches.");
  const span = ([from, to]) => [Date.parse(from), to ? Date.parse(to) : now];
  const spans = subplans.flatMap((sub) => sub.attempts.map(span));
  const start = spans.reduce((least, [from]) => Math.min(least, from), now);
  const end = spans.reduce((most, [, to]) => Math.max(most, to), start);
  const total = Math.max(end - start, 1);
  const percent = (ms) => `${(100 * Math.max(ms, 0)) / total}%`;
  const ticks = [0, 0.5, 1].map((share) => el("span", {}, duration(share * total)));

  function bar(attempt, n) {
    const [from, to] = span(attempt);
    const style = { left: percent(from - start), width: percent(to - from) };
    return el("span", { class: `span ${attempt[2]}`, style, title: `attempt ${n + 1}: ${word(attempt[2])}` });
  }

  function row(sub) {
    const spent = sub.attempts.map(span).reduce((sum, [from, to]) => sum + to - from, 0);
    const isCritical = critical.has(sub.name);
    const kind = `row${isCritical ? " critical" : ""}${sub.name === selected ? " selected" : ""}`;
    return el(
      "a",
      { key: sub.name, class: kind, href: addressOf(toSubplan(sub.name)) },
      el("span", { class: "label" }, mark(sub.state), longName(sub.name), isCritical && "\u00a0◆"),
      el("span", { class: "track" }, sub.attempts.map(bar)),
      el("span", { class: "time" }, sub.cached ? "reused" : sub.attempts.length > 0 && duration(spent)),
    );
  }

  const axis = el(
    "div",
    { class: "row axis" },
    el("span", { class: "label" }),
    el("span", { class: "track" }, ticks),
    el("span", { class: "time" }),
  );
  return [axis, paged(subplans, row)];
}

function trouble({ status, subplans }) {
  const cause = (sub) =>
    sub.error ? linked(sub.error) : sub.state === "conflicted" && "collides with what has merged";
  const troubled = subplans.filter((sub) => ["errored", "conflicted"].includes(sub.state));
  const rows = [
    status.error && item("failed", linked(status.error)),
    ...status.checks
      .filter((check) => !check.passed)
      .map((check) => item("failed", el("code", {}, check.command), blame(check))),
    ...troubled.slice(0, 8).map((sub) => item(sub.state, subplanLink(sub.name), faint(cause(sub)))),
  ].filter(Boolean);
  return el(
    "section",
    { id: "trouble" },
    rows.length > 0 && [el("h2", {}, "What went wrong"), el("div", { class: "card padded" }, rows)],
  );
}

function waits({ status, at }) {
  const cards = at
    ? []
    : (state.needs ?? []).filter((one) => one.plan === status.id && one.kind !== "conflict" && !one.url);
  const told =
    cards.length === 0 &&
    status.waiting
      .slice(0, 20)
      .map((one) => item("waiting", one.text, faint(one.subplan ? subplanLink(one.subplan) : "no more agents start")));
  return el(
    "section",
    {},
    status.waiting.length > 0 && el("h2", {}, "Waiting for you"),
    el(NeedCards, { cards }),
    told.length > 0 && el("div", { class: "card padded" }, told),
  );
}

function Search({ id }) {
  const [matches, setMatches] = useState(null);

  function onSubmit(event) {
    event.preventDefault();
    source.search(id, event.target.elements.words.value).then(setMatches, complain);
  }

  const line = ([title, subplan, show, number, text]) =>
    el(
      "div",
      {},
      faint(show ? link({ ...toSubplan(subplan), show }, title) : title, `, line ${number}`),
      el("pre", { class: "match" }, withoutColours(text)),
    );
  const found =
    matches && (matches.length < MOST_MATCHES ? count(matches.length, "line") : `The first ${MOST_MATCHES} lines`);
  return el(
    "section",
    {},
    el("h2", {}, "Search the output"),
    el(
      "form",
      { class: "bar", onSubmit },
      el("input", {
        id: "words",
        type: "search",
        required: true,
        "aria-label": "Words to find in the output",
        placeholder: "Words to find",
      }),
      el("button", {}, "Search"),
    ),
    el(
      "div",
      { id: "matches", "aria-live": "polite" },
      matches && [faint(found), faint(source.unsearched), paged(matches, line)],
    ),
  );
}

export function selectionKeys(subplans) {
  function move(step) {
    const names = subplans.map((sub) => sub.name);
    go({ subplan: names[Math.min(Math.max(names.indexOf(place().subplan) + step, 0), names.length - 1)], rival: null });
  }
  return { j: () => move(1), k: () => move(-1) };
}

export function Run({ view }) {
  const { status, subplans, sub } = view;
  const [words, setWords] = useState("");
  const [onlyState, setOnlyState] = useState(null);
  const list = useRef(null);
  const isWanted = (one) =>
    (!onlyState || one.state === onlyState) && one.name.toLowerCase().includes(words.toLowerCase());
  const listed = useOrder(subplans, status.live, list).filter(isWanted);
  useKeys(selectionKeys(listed));
  const choose = (node) => (node.isGroup ? setWords(node.name) : go({ subplan: node.name, rival: null }));
  const now = status.live ? view.now : Date.parse(view.event.at);
  return el(
    "div",
    { class: "panes" },
    el(
      "div",
      { class: "centre" },
      waits(view),
      trouble(view),
      el(Conflicts, { view }),
      el("section", { id: "rivals" }, sub?.rivals.length > 0 && el(Rivals, { view })),
      el(Graph, { subplans, selected: sub?.name, choose, isMoving: status.live }),
      el(
        "section",
        {},
        el("h2", {}, "Subplans ", el("small", {}, "◆ critical path")),
        el(
          "div",
          { class: "bar" },
          filterBox("name-filter", "Filter by name", words, setWords),
          stateChips(
            "counts",
            subplans.map((one) => one.state),
            onlyState,
            setOnlyState,
          ),
        ),
        el(
          "div",
          { id: "timeline", class: "card", ref: list },
          timeline(listed, new Set(view.critical), sub?.name, now),
        ),
      ),
      el(Search, { id: status.id }),
    ),
    el(Details, { view }),
  );
}
