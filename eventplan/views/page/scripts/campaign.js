// A campaign: its progress, its repositories by state, its equal changes together, and acting on some of them.

import { Chart } from "page/chart";
import { ask, tick } from "page/dialogs";
import { File } from "page/diff";
import {
  button,
  count,
  el,
  faint,
  filterBox,
  item,
  joined,
  link,
  longName,
  note,
  outsideLink,
  pill,
  shorten,
  spentOfCap,
} from "page/elements";
import { paged, Steady, stateChips, useOrder, useReach } from "page/lists";
import { NeedCards } from "page/needs";
import { CLOSE_WORDS, MERGE_WORDS } from "page/pulls";
import { complain, refresh, source, state, useLoaded, useTitle } from "page/state";
import { useCallback, useRef, useState } from "preact/hooks";

// For each action: the state that it is for, its verb, and what it does to each.
const ACTIONS = {
  publish: ["ready", "Publish", "This pushes a branch and opens a pull request."],
  sync: ["published", "Sync", "This takes every step that is due, and with auto_merge may merge."],
  merge: ["published", "Merge", MERGE_WORDS],
  close: ["published", "Close", CLOSE_WORDS],
};

const repositories = (number) => count(number, "repository", "repositories");

function Names({ names, linkTo }) {
  const [isWhole, setWhole] = useState(names.length <= 8);
  const more = !isWhole && [" ", button(`and ${names.length - 8} more`, () => setWhole(true), { class: "quiet" })];
  return faint(joined((isWhole ? names : names.slice(0, 8)).map((name) => linkTo(name))), more);
}

function Group({ group: { repositories: names, plan }, index, linkTo, select }) {
  const [isNear, setNear] = useState(false);
  const ref = useReach(() => setNear(true), null);
  const [listed] = useLoaded(isNear && [plan], () => source.changes(plan, {}));
  const nameOf = useCallback((subplan) => link({ plan, subplan }, subplan), [plan]);
  return el(
    "div",
    { class: "group", ref },
    el(
      "div",
      { class: "heading" },
      el("h3", {}, `Change ${index + 1}, in ${repositories(names.length)}`),
      button("Select these", select, { "aria-label": `Select these, of change ${index + 1}` }),
    ),
    el(Names, { names, linkTo }),
    listed && paged(listed.files, (file) => el(File, { key: file.path, file, nameOf })),
  );
}

export function Campaign({ campaign: { status, versions, progress } }) {
  useTitle(status.name);
  const [words, setWords] = useState("");
  const [onlyState, setOnlyState] = useState(null);
  // Each with its version from when it was chosen. One that has changed since has to be looked at again.
  const [chosen, setChosen] = useState(new Map());
  const selected = new Set([...chosen.keys()].filter((name) => chosen.get(name) === versions[name]));
  const [groups] = useLoaded(!status.live && versions, async () => ({
    versions,
    found: await source.campaign(status.id, "changes"),
  }));
  const list = useRef(null);
  const byName = new Map(status.repositories.map((one) => [one.name, one]));
  const isIn = (wanted) => (name) => byName.get(name)?.state === wanted;
  const isWanted = (one) =>
    (!onlyState || one.state === onlyState) && one.name.toLowerCase().includes(words.toLowerCase());
  const shown = useOrder(status.repositories, status.live, list).filter(isWanted);
  const maySelect = (name) => isIn("ready")(name) || isIn("published")(name);
  const linkTo = (name, text = name) =>
    byName.get(name)?.plan_id ? link({ plan: byName.get(name).plan_id }, text) : text;

  function select(names, isChosen = true, seen = versions) {
    const next = new Map(chosen);
    for (const name of names.filter(maySelect)) next.set(name, isChosen ? seen[name] : null);
    setChosen(next);
  }

  const send = (action, body) => source.actOnCampaign(status.id, action, body).finally(refresh);
  const atOnce = (action) => () => send(action, {}).catch(complain);

  function forSelected([action, [wanted, verb, does]]) {
    const repo = [...selected].filter(isIn(wanted));
    const seen = Object.fromEntries(repo.map((name) => [name, versions[name]]));
    const body = [
      faint(`In each of ${shorten(repo.join(", "), 600)}: ${does}`),
      action === "publish" && tick("As drafts", "draft"),
    ];
    const confirm = () =>
      ask(`${verb} in ${repositories(repo.length)}`, body, verb, (given) =>
        send(action, { ...given, repo, versions: seen }),
      );
    return (
      repo.length > 0 &&
      button(`${verb} ${repo.length} selected…`, confirm, {
        key: action,
        disabled: status.live,
        class: ["sync", "close"].includes(action) ? "" : "primary",
      })
    );
  }

  function row({ name, state: standing, url, error, note: remark, waiting_for }) {
    const box = {
      type: "checkbox",
      "aria-label": `Select ${name}`,
      disabled: !maySelect(name),
      checked: selected.has(name),
    };
    const text = error ?? remark ?? waiting_for.join("; ");
    return el(
      "div",
      { key: name, class: "repository" },
      el("input", { ...box, onChange: (event) => select([name], event.target.checked) }),
      el("span", {}, linkTo(name, longName(name))),
      el("span", {}, pill(standing, standing)),
      el("span", { class: "faint", title: text }, url && outsideLink(url, "pull request"), " ", text.split("\n")[0]),
    );
  }

  const selectable = shown.map((one) => one.name).filter(maySelect);
  const isIdle = !status.live;
  const buttons = [
    isIdle && status.counts.queued && button("Resume", atOnce("resume")),
    isIdle && status.counts.failed && button("Retry what failed", atOnce("retry")),
    isIdle &&
      status.repositories.some((one) => one.whose_move) &&
      selected.size === 0 &&
      button("Sync all", atOnce("sync")),
    selected.size > 0 && button("Select none", () => setChosen(new Map())),
    selectable.length > selected.size &&
      button(`Select ${selectable.length}`, () => select(selectable), { key: "select" }),
    Object.entries(ACTIONS).map(forSelected),
  ];
  const about = [
    status.id,
    repositories(status.repositories.length),
    status.skipped.length > 0 && `${status.skipped.length} skipped`,
    status.live && "running",
  ];
  const failure = ({ cause, repositories: names }) => item("failed", cause, el(Names, { names, linkTo }));
  const group = (one, index) =>
    el(Group, {
      key: one.plan,
      group: one,
      index,
      linkTo,
      select: () => select(one.repositories, true, groups.versions),
    });
  const noGroups = groups ? "No changes." : status.live ? "They show when the campaign stops running." : "Comparing…";
  return el(
    "div",
    { id: "campaign" },
    el(
      "header",
      {},
      el(
        "div",
        { class: "title" },
        el("h1", {}, status.name),
        el(Steady, { class: "actions", growsLeft: true, items: buttons }),
      ),
      el("p", { class: "about" }, el("span", {}, about.filter(Boolean).join(" · ")), spentOfCap(status)),
    ),
    el(
      "div",
      { class: "centre" },
      el(NeedCards, { cards: (state.needs ?? []).filter((card) => card.campaign === status.id) }),
      el(Chart, { points: progress, noun: "repositories" }),
      status.failures.length > 0 &&
        el(
          "section",
          {},
          el("h2", {}, "What went wrong"),
          el("div", { class: "card padded" }, paged(status.failures, failure)),
        ),
      el(
        "section",
        {},
        el("h2", {}, "Repositories"),
        el(
          "div",
          { class: "bar" },
          filterBox("repo-filter", "Filter by name", words, setWords),
          stateChips(
            "repo-states",
            status.repositories.map((one) => one.state),
            onlyState,
            setOnlyState,
          ),
        ),
        el(
          "div",
          { id: "repositories", class: "card", tabindex: 0, role: "group", "aria-label": "Repositories", ref: list },
          shown.length > 0 ? paged(shown, row) : note("No repository matches."),
        ),
      ),
      el(
        "section",
        {},
        el("h2", {}, "Changes, with the equal ones together"),
        groups?.found.length > 0 ? paged(groups.found, group, 10) : note(noGroups),
      ),
    ),
  );
}
