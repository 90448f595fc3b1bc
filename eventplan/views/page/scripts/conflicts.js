// Conflicts: what each side did, and the ways to settle them.

import { act, editConflicts } from "page/actions";
import { button, el, faint, joined, mark, section } from "page/elements";
import { subplanLink } from "page/links";
import { paged, Steady } from "page/lists";
import { source, useLoaded } from "page/state";

// What `resolve --take` calls the side that no subplan wrote.
export const YOURS = "@yours";
const MARKED = /^<{7} ours\r?\n([\s\S]*?)^\|{7} base\r?\n([\s\S]*?)^={7}\r?\n([\s\S]*?)^>{7} theirs\r?\n/m;

const cell = (text, kind) => el("pre", { class: kind }, text || "(no lines)");
const around = (lines) => lines.length > 0 && el("pre", { class: "around" }, lines.join(""));
const lineNumber = (line) => el("div", { class: "around faint" }, `line ${line}`);

function markedRows(marked) {
  const parts = marked?.split(MARKED) ?? [];
  const rows = [];
  for (let n = 1, line = 1; n < parts.length; n += 4) {
    const [before, ours, base, theirs, after] = parts
      .slice(n - 1, n + 4)
      .map((text) => text.match(/.*\r?\n|.+$/g) ?? []);
    line += before.length;
    rows.push(lineNumber(line), around(before.slice(-3)));
    rows.push(
      cell(ours.join(""), "side"),
      cell(base.join(""), "base"),
      cell(theirs.join(""), "side"),
      around(after.slice(0, 3)),
    );
    line += ours.length;
  }
  return rows;
}

// `file` has the whole text between markers, where the server could make that, and says what happened.
export function conflictCard(conflict, file = null, take = null, nameOf = subplanLink) {
  const sides = [file?.authors ?? conflict.subplans.slice(0, -1), conflict.subplans.slice(-1)];

  function who(names, other) {
    const name = names.at(-1) ?? YOURS;
    return el(
      "div",
      { class: "who" },
      el("span", {}, names.length > 0 ? joined(names.map(nameOf)) : "Your files"),
      take && button("Take", () => take(name, conflict.path), { "aria-label": `Take ${names.at(-1) ?? "your own"}` }),
      take && faint(`Discards ${other.length > 0 ? `the side of ${other.join(", ")}` : "your side"}.`),
    );
  }

  const rows = markedRows(file?.marked);
  const logged = conflict.hunks.map((hunk) => [
    lineNumber(hunk.line),
    cell(hunk.ours, "side"),
    cell(hunk.theirs, "side"),
  ]);
  const what = [file?.story, conflict.note].filter(Boolean).join(" ") || conflict.kind;
  return el(
    "div",
    { class: "card conflict", key: JSON.stringify([conflict.path, conflict.subplans]) },
    el("p", {}, mark("conflicted"), el("code", {}, conflict.path), el("span", { class: "faint" }, ` · ${what}`)),
    el(
      "div",
      { class: `sides${rows.length > 0 ? " three" : ""}` },
      who(sides[0], sides[1]),
      rows.length > 0 && el("div", { class: "who" }, "the base"),
      who(sides[1], sides[0]),
      rows.length > 0 ? rows : logged,
    ),
  );
}

function ConflictsOf({ view: { status, actions }, name, conflicts }) {
  const [loaded, isFresh] = useLoaded([status.id, status.tree, conflicts], () =>
    source.conflicts(status.id, status.version, name),
  );
  const files = new Map((isFresh ? loaded : []).map((file) => [file.path, file]));
  const take = actions.includes("resolve") && ((side, path) => act("resolve", { take: side, path }));
  const texts = [...files.values()].map((file) => [file.path, file.marked]);
  const mayEdit = take && texts.length > 0 && texts.every(([, text]) => text != null);
  return el(
    "section",
    {},
    el(
      "div",
      { class: "heading" },
      el("h2", {}, `Conflicts of ${name}`),
      mayEdit && button("Edit…", () => editConflicts(name, texts), { "aria-label": `Edit the conflicts of ${name}` }),
    ),
    paged(conflicts, (conflict) => conflictCard(conflict, files.get(conflict.path), take), 20),
  );
}

export function Conflicts({ view }) {
  const { conflicts, discarded } = view.status;
  const owners = [...Map.groupBy(conflicts, (conflict) => conflict.subplans.at(-1))];
  // One that has lost a card counts as new, so that its other cards do not move up under the pointer.
  const items = owners.map(([name, own]) =>
    el(ConflictsOf, { key: JSON.stringify(own.map((one) => [one.path, one.subplans])), view, name, conflicts: own }),
  );
  return el(
    "section",
    { id: "conflicts" },
    items.length > 0 && el(Steady, { items }),
    discarded.length > 0 &&
      section("Discarded by the merge", [paged(discarded, (conflict) => conflictCard(conflict), 20)]),
  );
}
