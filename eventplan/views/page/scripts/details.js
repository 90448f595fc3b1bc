// Beside the run: a plan's checks and deliveries, or one subplan's attempts, and the output of whichever is chosen.

import { subplanButtons, takeRival } from "page/actions";
import {
  button,
  count,
  el,
  faint,
  item,
  joined,
  link,
  mark,
  outsideLink,
  pill,
  section,
  shorten,
  spending,
  word,
} from "page/elements";
import { linked, subplanLink } from "page/links";
import { paged, Steady } from "page/lists";
import { go, place, source, useLoaded } from "page/state";
import { useLayoutEffect, useRef } from "preact/hooks";

const VERDICTS = { verified: "verified", unverified: "not verified", failed: "failed", advisory: "advisory" };

// biome-ignore lint/suspicious/noControlCharactersInRegex: a terminal's codes begin with one
export const withoutColours = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").replace(/\r\n?/g, "\n");

// Without its kind, which is for programs.
export const reasonOf = (check) => check.error?.replace(/^\w+: /, "") ?? "failed";

export function blame(check) {
  const names = joined(check.culprits.map(subplanLink));
  const whose = check.minimal
    ? ["broken by ", names]
    : ["broken by one or more of ", names, "; the search could not tell which"];
  return [
    faint(reasonOf(check)),
    faint(check.failed_on_base ? "already fails on the base" : names.length > 0 && whose),
  ];
}

// The checks that failed when the result was last landed, on other files than the plan's own.
export const failedInLanding = (status) =>
  status.passed ? (status.deliveries.at(-1)?.checks ?? []).filter((check) => !check.passed) : [];

export function Rivals({ view: { sub, actions } }) {
  const size = (rival) =>
    link(
      { ...place(), tab: "changes", rival: rival.name },
      `${count(rival.files, "file")}, +${rival.added} −${rival.removed}`,
    );
  const take = (rival) =>
    actions.includes("revise") &&
    rival.files != null &&
    button("Take…", () => takeRival(sub, rival.name), { "aria-label": `Take ${rival.name}` });
  const line = (rival) =>
    el(
      "tr",
      { key: rival.name },
      el(
        "th",
        { scope: "row" },
        mark(rival.state),
        rival.name,
        rival.name === sub.winner && " ★",
        faint(rival.error ?? shorten(rival.work, 80)),
      ),
      el("td", {}, rival.state === "complete" ? "passed" : word(rival.state)),
      el("td", {}, String(rival.score ?? "")),
      el("td", {}, rival.files != null && size(rival)),
      el("td", {}, rival.name === sub.winner ? "chosen" : take(rival)),
    );
  const head = el(
    "tr",
    {},
    ["Rival", "Verdict", "Score", "Change", "Choice"].map((title) => el("th", { scope: "col" }, title)),
  );
  return [
    el("h2", {}, `Rivals of ${sub.name}`),
    el("div", { class: "card" }, el("table", {}, el("tbody", {}, head, sub.rivals.map(line)))),
  ];
}

// What has output: each with the `key` by which the address shows it, a `title`, a `query`, a `state` and a `body`.
function checkOutputs(status) {
  const output = (prefix, title) => (check) => ({
    key: `${prefix} ${check.command}`,
    title: check.culprit_output ? "Output of the check, with its culprit alone" : title,
    query: { stored: check.culprit_output ?? check.output },
    state: check.passed ? "verified" : "failed",
    body: [
      el("code", {}, check.command),
      faint(check.passed ? ["passed", check.saw].filter(Boolean).join(", ") : reasonOf(check)),
    ],
  });
  return [
    failedInLanding(status).map(output("landing", "Output of the check before landing")),
    status.checks.map(output("check", "Output of the check")),
  ];
}

function subplanOutputs(sub) {
  const attempts = sub.attempts.map(({ number, rival, state, error, worker, cost, tokens, output }) => ({
    key: `attempt ${number}`,
    title: `Output of attempt ${number}`,
    query: output ? { stored: output } : { subplan: sub.name, attempt: number },
    state,
    body: [
      `Attempt ${number}${rival ? `, ${rival}` : ""}: ${word(state)}`,
      faint(error ?? (worker && `on ${worker}`)),
      faint(spending(cost, tokens)),
    ],
  }));
  const amendments = sub.amendments.map(({ how, text, error, user, output }, n) => ({
    key: `amendment ${n + 1}`,
    title: `Output of amendment ${n + 1}`,
    query: { stored: output },
    state: error ? "errored" : "complete",
    body: [text ? `${how}: ${text}` : "edited", faint(error ?? `by ${user}`)],
  }));
  return [attempts, amendments];
}

function planDetails(status, landing, checks) {
  const judged = (text, verdict) => item(verdict, text, faint(VERDICTS[verdict]));
  const running = status.running.filter((job) => job.kind !== "attempt");
  const where = (one) => (one.url ? outsideLink(one.url) : one.branch ? `the branch ${one.branch}` : "your files");
  const delivery = (one) =>
    item(
      one.error ? "failed" : one.checked ? "verified" : "unverified",
      where(one),
      faint(`${word(one.state)}, ${one.error ?? (one.checked ? "checked" : "unchecked")}`),
    );
  return [
    section(
      "Running",
      running.map((job) =>
        item(
          "processing",
          el("code", {}, job.command),
          faint(job.subplan ? `${job.kind} of ${job.subplan}` : job.kind),
        ),
      ),
    ),
    section("Checks on what was to land", landing),
    section(landing.length > 0 ? "Checks on the plan's own result" : "Checks", checks),
    section("Deliveries", status.deliveries.map(delivery)),
    status.definition_of_done.trim() &&
      section(
        "Definition of done",
        status.decisions.map((decision) => judged(decision.text, decision.verdict)),
      ),
    section(
      "Invariants",
      status.invariants.map((rule) => judged(rule.text, rule.enforcement === "advisory" ? "advisory" : rule.verdict)),
    ),
    section(
      "Parameters",
      Object.entries(status.params).map(([name, value]) => item("advisory", `${name} = ${value}`)),
    ),
    section(
      "Sandboxes",
      status.sandbox_refs.map((ref) =>
        item(
          "advisory",
          `${ref.boundary}: ${ref.strategy}`,
          faint(ref.namespace ? "at its own path, in a namespace" : "without a namespace"),
        ),
      ),
    ),
  ];
}

function subplanDetails(sub, attempts, amendments) {
  const calls = sub.tool_calls.filter((call) => call.id);
  const callState = { completed: "complete", failed: "errored" };
  const more = sub.needs.length > 20 && ` and ${sub.needs.length - 20} more`;
  return [
    el(
      "section",
      { key: sub.name },
      el(
        "div",
        { class: "heading" },
        el("h2", { class: "subplan" }, sub.name),
        pill(sub.state, word(sub.state)),
        button("✕", () => go({ subplan: null, rival: null }), {
          class: "quiet",
          "aria-label": "Back to the whole plan",
        }),
      ),
      el(Steady, { class: "chips", items: subplanButtons(sub) }),
      sub.needs.length > 0 && faint("after ", joined(sub.needs.slice(0, 20).map(subplanLink)), more),
      faint(spending(sub.cost, sub.tokens)),
      sub.cached && faint("reused from plan ", link({ plan: sub.source.plan }, sub.source.plan)),
      sub.error && sub.error !== sub.attempts.at(-1)?.error && faint(linked(sub.error)),
      el("pre", { class: "card work", tabindex: 0 }, sub.work),
    ),
    section("Attempts", attempts),
    section("Amendments", amendments),
    calls.length > 0 &&
      section("Tool calls", [
        paged(calls, (call) => item(callState[call.status] ?? "processing", call.title, faint(call.tool))),
      ]),
  ];
}

function Output({ view, title, query }) {
  const { id } = view.status;
  const [output] = useLoaded([query, query.attempt && view.now], () => source.output(id, query));
  const box = useRef(null);
  const isPinned = useRef(true);
  useLayoutEffect(() => {
    if (isPinned.current) box.current.scrollTop = box.current.scrollHeight;
  }, [output?.text]);
  const onScroll = ({ target }) => {
    isPinned.current = target.scrollTop + target.clientHeight > target.scrollHeight - 20;
  };
  // In blocks, as a selection does not outlast a change of the text that it is in.
  const blocks = withoutColours(output?.text ?? "").match(/(?:.*\n){1,20}|.+/g) ?? [];
  return el(
    "section",
    {},
    el("h2", {}, title),
    el(
      "pre",
      { id: "output", class: "card", tabindex: 0, ref: box, onScroll },
      output && faint(output.note ?? (!output.text && "Nothing printed.")),
      blocks,
    ),
  );
}

export function Details({ view }) {
  const { status, sub } = view;
  const groups = sub ? subplanOutputs(sub) : checkOutputs(status);
  const reused = sub?.cached && { key: "reused", title: "Output", query: { stored: sub.source.output } };
  const usual = sub ? reused || groups[0].at(-1) : groups.flat().find((one) => one.state === "failed");
  const chosen = groups.flat().find((one) => one.key === place().show) ?? usual;
  const choice = ({ key, state, body }) =>
    el(
      "button",
      { key, class: "item", "aria-pressed": String(key === chosen?.key), onClick: () => go({ show: key }) },
      mark(state),
      el("div", {}, body),
    );
  const [first, second] = groups.map((group) => group.map(choice));
  return el(
    "aside",
    { "aria-label": "Details" },
    el("div", { id: "details" }, sub ? subplanDetails(sub, first, second) : planDetails(status, first, second)),
    chosen && el(Output, { key: `${sub?.name} ${chosen.key}`, view, title: chosen.title, query: chosen.query }),
  );
}
