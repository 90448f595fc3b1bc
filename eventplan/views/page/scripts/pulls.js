// A plan's pull requests: what each waits for, its CI and its reviews.

import { act, askThen } from "page/actions";
import { Chart } from "page/chart";
import { button, count, el, faint, item, outsideLink, pill, some } from "page/elements";
import { paged, Steady } from "page/lists";
import { source, useLoaded } from "page/state";

export function comment({ author, text, path, line, trusted, answered, approves }) {
  const about = [
    approves && "approves",
    path && `on ${path}${line ? `:${line}` : ""}`,
    answered && "answered",
    !trusted && "may not push",
  ];
  return el(
    "div",
    { class: "comment" },
    el("strong", {}, author),
    el(
      "span",
      { class: "faint" },
      about.filter(Boolean).map((part) => ` · ${part}`),
    ),
    el("p", {}, text),
  );
}

export const MERGE_WORDS =
  "This merges it, if it was checked on its base as it is now and nothing stands in its way. That cannot be undone.";
export const CLOSE_WORDS = "This closes it unmerged, and eventplan stops looking after it. Its branch stays.";

function buttons({ piece }, isUnseen) {
  const name = piece ?? "the pull request";
  const only = piece ? { piece } : {};
  const named = (verb) => (piece ? { "aria-label": `${verb} ${piece}` } : {});
  return [
    button("Close…", () => askThen(`Close ${name}`, faint(CLOSE_WORDS), "Close it", "close", only), named("Close")),
    button("Merge…", () => askThen(`Merge ${name}`, faint(MERGE_WORDS), "Merge it", "merge", only), {
      class: "primary",
      disabled: isUnseen,
      ...named("Merge"),
    }),
  ];
}

function ci({ ci_failing, ci_passed }) {
  if (ci_failing.length > 0)
    return item("failed", `CI: ${some(ci_failing)} failed`, faint(ci_passed > 0 && `${ci_passed} passed`));
  return ci_passed > 0
    ? item("verified", `CI: ${count(ci_passed, "check")} passed`)
    : item("unverified", "CI: nothing has been seen to pass");
}

function pullCard(pull, mayAct, isUnseen) {
  const isOpen = pull.state === "open";
  const waits = pull.waiting_for
    .filter((text) => text !== `${some(pull.ci_failing)} failed`)
    .map((text) => item("waiting", text));
  return el(
    "section",
    { key: pull.piece ?? pull.url, class: "card padded pull" },
    el(
      "div",
      { class: "heading" },
      el("h3", {}, pull.url ? outsideLink(pull.url, pull.piece ?? pull.branch) : (pull.piece ?? pull.branch)),
      pill(pull.state, pull.state),
      el(Steady, { class: "actions", growsLeft: true, items: mayAct && isOpen ? buttons(pull, isUnseen) : [] }),
    ),
    faint(pull.piece && count(pull.files, "file"), pull.owners.length > 0 && `, of ${some(pull.owners)}`),
    pull.error && item("failed", pull.error),
    pull.whose_move && el("h4", {}, `Waits for ${pull.whose_move}`),
    pull.waiting_for.length > 0 ? waits : isOpen && item("verified", "nothing is known to be in the way of merging"),
    isOpen && ci(pull),
    pull.comments.length > 0 && [el("h4", {}, "Reviews and comments"), paged(pull.comments, comment, 20)],
  );
}

export function Pulls({ view: { status, pulls, actions }, isUnseen }) {
  const isSplit = status.files_in_pieces > 0;
  const [points] = useLoaded(isSplit && [status.id, status.version], () => source.progress(status.id, status.version));
  const mayAct = actions.includes("sync");
  return el(
    "div",
    { class: "centre", id: "pulls" },
    el(
      "div",
      { class: "bar" },
      button("Sync", () => act("sync"), { disabled: !mayAct || isUnseen }),
      faint("This is as it was last seen. Sync asks the forge, and takes every step that is due."),
      isSplit &&
        el("span", { class: "actions" }, `${status.files_landed} of ${count(status.files_in_pieces, "file")} landed`),
    ),
    isSplit && el(Chart, { points, noun: "pieces" }),
    paged(pulls, (pull) => pullCard(pull, mayAct, isUnseen), 30),
  );
}
