// The Changes tab: the tree of files, and the files themselves.

import { editFile, subplanButtons, takeRival, verdictOf } from "page/actions";
import { File, tally } from "page/diff";
import { button, count, el, filterBox, note, shorten, toggle } from "page/elements";
import { subplanLink } from "page/links";
import { paged, Steady } from "page/lists";
import { usePlace, useSeen } from "page/reading";
import { selectionKeys } from "page/run";
import { go, place, source, useKeys, useLoaded } from "page/state";
import { useMemo, useRef, useState } from "preact/hooks";

const REVISED = { drop: "the drop of", restore: "the return of", amend: "the amendment of", rebase: "the rebase" };
const OPEN_FILES = 100;

const sumOf = (files, side) => files.reduce((total, file) => total + file[side], 0);

function Folder({ name, files, depth, isOpen, tree }) {
  const [wasOpened, setOpened] = useState(isOpen);
  const totals = { added: sumOf(files, "added"), removed: sumOf(files, "removed") };
  return el(
    "details",
    { open: wasOpened, onToggle: (event) => setOpened(event.target.open) },
    el(
      "summary",
      { class: "entry" },
      el("span", {}, name, el("span", { class: "faint" }, ` ${files.length}`)),
      tally(totals),
    ),
    el("div", {}, wasOpened && entries(files, depth, tree)),
  );
}

// `depth` is how much of each path the folders above have taken.
function entries(files, depth, tree) {
  const groups = [...Map.groupBy(files, (file) => file.path.slice(0, file.path.indexOf("/", depth) + 1) || file.path)];
  return paged(groups, ([path, inner]) => {
    const name = path.slice(depth);
    if (path.endsWith("/")) {
      return el(Folder, {
        key: path,
        name,
        files: inner,
        depth: path.length,
        isOpen: tree.isOpen || groups.length === 1,
        tree,
      });
    }
    const kind = `entry${tree.seen.has(inner[0]) ? " seen" : ""}`;
    return el(
      "button",
      { key: path, class: kind, title: path, onClick: () => tree.goTo(path) },
      el("span", {}, name),
      tally(inner[0]),
    );
  });
}

function scopeButtons({ revised, actions, sub }, { rival, since }) {
  const whole = { subplan: null, rival: null };
  const last = revised && `Since ${REVISED[revised.why]} ${shorten(revised.subplan ?? "", 30)}`.trim();
  const mayTake = sub && rival && actions.includes("revise") && rival !== sub.winner;
  const rivals = sub?.rivals.filter((one) => one.files != null) ?? [];
  return [
    toggle("Whole plan", !(sub || since), () => go({ ...whole, since: null })),
    revised && toggle(last, since === revised.before, () => go({ ...whole, since: revised.before })),
    since && since !== revised?.before && toggle("Since you last looked", true, () => go({ since: null })),
    sub && toggle(`Only ${shorten(sub.name, 30)}`, !rival, () => go({ rival: null })),
    rivals.map((one) =>
      toggle(`Rival ${one.name}: ${verdictOf(one)}`, one.name === rival, () => go({ rival: one.name })),
    ),
    mayTake && button(`Take ${rival}…`, () => takeRival(sub, rival)),
    sub && !rival && subplanButtons(sub),
  ];
}

export function Changes({ view }) {
  const { status, sub, revised } = view;
  const scope = {
    subplan: sub?.name,
    rival: sub ? place().rival : null,
    since: sub || !revised ? null : place().since,
  };
  const wanted = JSON.stringify([status.id, scope]);
  // While a result is merged again its files come and go, and the reader would lose their place.
  const asked = useRef(null);
  if (!(status.live && revised && asked.current?.wanted === wanted)) asked.current = { wanted, at: status.version };
  const { at } = asked.current;
  const [listed] = useLoaded(asked.current, async () => ({
    ...(await source.changes(status.id, { ...scope, at })),
    ...scope,
    wanted,
    at,
  }));
  const [words, setWords] = useState("");
  const [split, setSplit] = useState(localStorage.getItem("layout") === "split");
  const seen = useSeen(status.id);
  const reader = usePlace(listed?.wanted);
  const all = listed?.files ?? [];
  const files = useMemo(
    () =>
      all.filter((file) =>
        [file.path, file.from ?? "", ...file.subplans].some((text) => text.toLowerCase().includes(words.toLowerCase())),
      ),
    [listed, words],
  );

  const currentIndex = () => files.map((file) => file.path).indexOf(reader.current());
  const step = (by) => reader.goTo(files[Math.max(currentIndex() + by, 0)]?.path);
  const flip = (file) => file && seen.set(file, !seen.has(file));
  useKeys({
    ...selectionKeys(view.subplans),
    n: () => step(1),
    p: () => step(-1),
    v: () => flip(files[currentIndex()]),
  });

  const mayEdit = view.actions.includes("revise") && !listed?.rival;
  const boxes = useMemo(() => {
    const isText = (file) => file.modes[1] && !file.binary && file.subplans.length > 0;
    const extras = (file) => [
      mayEdit &&
        isText(file) &&
        button("Edit", () => editFile(file, listed.at, listed.subplan), { "aria-label": `Edit ${file.path}` }),
      el(
        "label",
        {},
        el("input", {
          type: "checkbox",
          checked: seen.has(file),
          "aria-label": `Seen ${file.path}`,
          onChange: () => flip(file),
        }),
        "Seen",
      ),
    ];
    const shared = { split, extras, nameOf: subplanLink, onFilled: reader.onFilled };
    return files.map((file) => el(File, { key: file.path, file, isFolded: seen.has(file), ...shared }));
  }, [files, split, seen.changes, mayEdit]);

  function lay(isSplit) {
    localStorage.setItem("layout", isSplit ? "split" : "unified");
    setSplit(isSplit);
  }

  const sums = ["added", "removed"].map((side) => sumOf(all, side).toLocaleString("en"));
  const totals =
    all.length > 0 && `${count(all.length, "file")}, +${sums[0]} −${sums[1]}, ${all.filter(seen.has).length} seen`;
  const nothing = listed && files.length === 0 && (words ? "No file matches." : "No changes.");
  return el(
    "div",
    { id: "changes" },
    el(
      "div",
      { class: "bar toolbar" },
      el(Steady, { id: "scope", class: "chips", items: scopeButtons(view, scope) }),
      el("span", { id: "totals", class: "faint" }, totals),
      el(
        "span",
        { class: "chips" },
        toggle("Unified", !split, () => lay(false)),
        toggle("Side by side", split, () => lay(true)),
      ),
    ),
    el(
      "div",
      { class: "panes" },
      el(
        "div",
        { class: "files" },
        filterBox("file-filter", "Path or subplan", words, setWords),
        el(
          "div",
          { id: "tree", role: "group", "aria-label": "Changed files" },
          entries(files, 0, { seen, goTo: reader.goTo, isOpen: files.length <= OPEN_FILES }),
        ),
      ),
      el(
        "div",
        { id: "diff", class: "centre", tabindex: 0, role: "group", "aria-label": "Changes", ...reader.attributes },
        note(listed?.note ?? nothing),
        boxes,
      ),
    ),
  );
}
