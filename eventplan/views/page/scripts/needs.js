// What needs the user, in all plans and campaigns. Each card is answered in place.

import { amendOne, rerunWords, send } from "page/actions";
import { conflictCard } from "page/conflicts";
import { ask, Form, field } from "page/dialogs";
import {
  addressOf,
  button,
  count,
  el,
  faint,
  item,
  link,
  note,
  outsideLink,
  pill,
  some,
  spentOfCap,
} from "page/elements";
import { Steady } from "page/lists";
import { CLOSE_WORDS, comment, MERGE_WORDS } from "page/pulls";
import { complain, refresh, refreshLists, source, state, useTitle } from "page/state";

const MOST_CARDS = 200;
const KINDS = {
  approval: ["waiting", "Approval"],
  question: ["waiting", "Question"],
  budget: ["waiting", "Cap"],
  conflict: ["conflicted", "Conflict"],
  changes: ["conflicted", "Changes requested"],
  ci: ["failed", "CI failed"],
  move: ["open", "Your move"],
};

// It names the versions that the card showed.
function answer(card, action, body = {}) {
  if (card.plan) return send(card.plan, action, { ...body, version: card.version });
  const which = action === "answer" ? { repo: card.repositories, versions: card.versions } : {};
  return source
    .actOnCampaign(card.campaign, action, { ...body, ...which })
    .finally(() => Promise.all([refresh(), refreshLists()]));
}

const atOnce =
  (card, action, body = {}) =>
  () => {
    complain(null);
    answer(card, action, body).catch(complain);
  };

const confirming =
  (card, title, body, label, action, fixed = {}) =>
  () =>
    ask(title, body, label, (given) => answer(card, action, { ...fixed, ...given }), { about: card.key });

function reject(card) {
  const body = [
    faint(`${card.subplan} fails, and nothing that needs it runs.`),
    field("Why", "reject", { required: true, rows: 3 }),
  ];
  return button(
    "Reject…",
    confirming(card, `Reject ${card.subplan}`, body, "Reject", "answer", { subplan: card.subplan }),
  );
}

const row = (...buttons) => el("div", { class: "actions" }, buttons);
const primary = { class: "primary" };

// Each result as it was when a card first showed it, or when the user last went to look.
const seen = new Map();
const resultsOf = (card) => Object.entries(card.results).map(([name, tree]) => [`${card.campaign} ${name}`, tree]);

function isUnseen(card) {
  for (const [name, tree] of resultsOf(card)) seen.set(name, seen.get(name) ?? tree);
  return resultsOf(card).some(([name, tree]) => seen.get(name) !== tree);
}

function changeLink(card, words) {
  function onClick() {
    for (const [name, tree] of resultsOf(card)) seen.set(name, tree);
    refresh();
  }

  const href = addressOf(card.plan ? { plan: card.plan, tab: "changes" } : { campaign: card.campaign });
  return el("a", { href, onClick }, words);
}

// Below the buttons, so that none moves.
const changed = (card) =>
  isUnseen(card) &&
  el("p", { class: "notice" }, "The result has changed since you saw it. ", changeLink(card, "See it as it is now"));
const landing = (card) => ({ ...primary, disabled: isUnseen(card) });

function approval(card) {
  const approve = button("Approve", atOnce(card, "answer", { subplan: card.subplan, approve: true }), landing(card));
  return [row(changeLink(card, "See the change so far"), reject(card), approve), changed(card)];
}

function question(card) {
  const submit = (given) => answer(card, "answer", { subplan: card.subplan, ...given });
  const buttons = [reject(card), el("button", primary, "Answer")];
  return el(Form, { draft: card.key, submit, buttons }, field("Your answer", "text", { required: true, rows: 2 }));
}

function budget(card) {
  const labels = { max_cost: "New cap, in US dollars", max_tokens: "New cap, in tokens" };
  const boxes = Object.entries(card.raised).map(([name, value]) =>
    field(`${labels[name]} (inf lifts it)`, name, { required: true, value, pattern: "inf|\\d+(\\.\\d+)?" }),
  );
  const submit = (given) =>
    answer(
      card,
      "resume",
      Object.fromEntries(Object.entries(given).map(([name, text]) => [name, text === "inf" ? text : Number(text)])),
    );
  return el(
    Form,
    { draft: card.key, submit, buttons: el("button", primary, "Raise the cap") },
    el("p", { class: "about" }, spentOfCap(card)),
    boxes,
  );
}

function conflict(card) {
  const take = (name, path) => atOnce(card, "resolve", { take: name, path })();
  const nameOf = (name) => link({ plan: card.plan, subplan: name }, name);
  const rerun = confirming(card, "Rerun what conflicts", faint(rerunWords(card.losers)), "Rerun", "resolve", {
    rerun: true,
  });
  return [
    card.conflicts.map((one) => conflictCard(one, one, take, nameOf)),
    row(
      link({ plan: card.plan, tab: "run" }, card.more > 0 ? `See ${card.more} more, or edit` : "Edit it in its plan"),
      button("Rerun…", rerun, primary),
    ),
  ];
}

function pull(card) {
  const only = card.piece ? { piece: card.piece } : {};
  return [
    card.waiting_for.map((text) => item("waiting", text)),
    card.comments.map(comment),
    row(
      outsideLink(card.url, "The pull request"),
      button("Close…", confirming(card, "Close the pull request", faint(CLOSE_WORDS), "Close it", "close", only)),
      card.subplans.length > 0 && button("Amend…", () => amendOne(card)),
      button("Sync", atOnce(card, "sync")),
      card.waiting_for.length === 0 &&
        button(
          "Merge…",
          confirming(card, "Merge the pull request", faint(MERGE_WORDS), "Merge it", "merge", only),
          landing(card),
        ),
    ),
    card.waiting_for.length === 0 && changed(card),
  ];
}

const BODIES = { approval, question, budget, conflict };

function needCard(card) {
  const [tone, kind] = KINDS[card.kind];
  const where =
    card.repositories?.length > 1
      ? `${count(card.repositories.length, "repository", "repositories")}: ${some(card.repositories)}`
      : card.repositories?.[0];
  return el(
    "article",
    { key: card.key, class: "card padded need" },
    el(
      "div",
      { class: "heading" },
      pill(tone, kind),
      el("h2", {}, link({ plan: card.plan, campaign: card.campaign }, card.name)),
      faint([where, card.subplan ?? card.piece].filter(Boolean).join(" · ")),
    ),
    card.text && el("p", { class: "asked" }, card.text),
    (BODIES[card.kind] ?? pull)(card),
  );
}

export function NeedCards({ cards }) {
  const more = cards.length - MOST_CARDS;
  return [
    el(Steady, { items: cards.slice(0, MOST_CARDS).map(needCard) }),
    note(more > 0 && `${more} more come as these are answered.`),
  ];
}

export function Needs() {
  useTitle("Needs you");
  const cards = state.needs ?? [];
  return el(
    "div",
    { id: "needs" },
    el(
      "header",
      {},
      el("div", { class: "title" }, el("h1", {}, "Needs you")),
      el(
        "p",
        { class: "about" },
        "Approvals, questions, caps, conflicts and pull requests, in all plans and campaigns",
      ),
    ),
    el(
      "div",
      { class: "centre" },
      el(NeedCards, { cards }),
      note(state.needs?.length === 0 && "Nothing needs you now."),
    ),
  );
}
