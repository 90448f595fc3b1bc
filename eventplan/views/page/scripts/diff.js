// One changed file: its heading, and its lines unified or side by side.

import { button, count, el, joined, note } from "page/elements";
import { paged, useReach } from "page/lists";
import { useEffect, useLayoutEffect, useMemo, useState } from "preact/hooks";

const CONTEXT = 3;
const MORE = 20;
// Of a changed line, more equal characters than this at one end are folded.
const FOLDED_CHARS = 400;
const MODES = { 100644: "a plain file", 100755: "executable", 120000: "a symbolic link", 160000: "a submodule" };
const SETTLED = { structured: "merged by syntax", regenerate: "regenerated" };

const range = (from, to) => Array.from({ length: Math.max(to - from, 0) }, (_, n) => from + n);
const textOf = (line) => (typeof line === "string" ? line : line.map(([, text]) => text).join(""));

export const tally = ({ added, removed }) =>
  el(
    "span",
    { class: "tally" },
    added > 0 && el("span", { class: "plus" }, `+${added}`),
    removed > 0 && el("span", { class: "minus" }, `−${removed}`),
  );

function badges({ from, modes: [before, after], binary, settled }) {
  const kind = (mode) => (mode === "100644" ? "" : `, ${MODES[mode]}`);
  const texts = [
    !before && `new${kind(after)}`,
    !after && "deleted",
    from && `renamed from ${from}`,
    before && after && before !== after && `was ${MODES[before]}, now ${MODES[after]}`,
    binary && "binary",
    SETTLED[settled],
  ];
  return texts
    .filter(Boolean)
    .map((text) => el("span", { class: `badge${text === SETTLED[settled] ? " conflicted" : ""}` }, text));
}

// The characters `from` to `to` of a line, in their colours.
function tokens(line, from = 0, to = Infinity) {
  let done = 0;
  return (typeof line === "string" ? [["", line]] : line).map(([token, whole]) => {
    const text = whole.slice(Math.max(from - done, 0), Math.max(to - done, 0));
    done += whole.length;
    return text && token ? el("span", { class: `t${token}` }, text) : text;
  });
}

// How many characters two lines share at the start, and at the end. Half of a surrogate pair is not shared.
function sharedEnds(one, other) {
  const most = Math.min(one.length, other.length);
  let head = 0;
  let tail = 0;
  while (head < most && one.codePointAt(head) === other.codePointAt(head)) head++;
  while (tail < most - head && one.at(-1 - tail) === other.at(-1 - tail)) tail++;
  // Nor is a part of a short word.
  const before = one.slice(Math.max(head - 12, 0), head).match(/\W(\w*)$/)?.[1] ?? "";
  const after = one.slice(one.length - tail, one.length - tail + 12).match(/^(\w{0,11})(?!\w)/)?.[1] ?? "";
  const half = Number(/[\udc00-\udfff]/.test(one[one.length - tail] ?? ""));
  return [head - before.length, tail - after.length - half];
}

function Edited({ line, was }) {
  const [isWhole, setWhole] = useState(false);
  const { length } = textOf(line);
  const [head, tail] = sharedEnds(textOf(line), textOf(was));
  if (head + tail < length / 3) return tokens(line);
  const hidden = (chars) => (isWhole || chars < FOLDED_CHARS ? 0 : chars - 80);
  const unfold = (chars, key) =>
    chars > 0 && button(`…${count(chars, "equal character")}…`, () => setWhole(true), { class: "quiet", key });
  return [
    unfold(hidden(head), "head"),
    tokens(line, hidden(head), head),
    length > head + tail && el("mark", {}, tokens(line, head, length - tail)),
    tokens(line, length - tail, length - hidden(tail)),
    unfold(hidden(tail), "tail"),
  ]
    .filter(Boolean)
    .map((part) => el("span", {}, part));
}

// The unchanged lines `from` to `to` of the new file.
function Gap({ from, to, lines, same }) {
  const [shut, setShut] = useState([from, to]);
  const [top, bottom] = shut;
  const isOne = bottom - top === 1 && top in lines.new;
  const open =
    (...rest) =>
    (event) => {
      event.target.closest(".file").focus({ preventScroll: true });
      setShut(rest);
    };
  const isLong = bottom - top > MORE;
  const text = count(bottom - top, "unchanged line");
  const buttons = [
    isLong && top > 0 && button(`↓ ${MORE} more`, open(top + MORE, bottom)),
    isLong && bottom < lines.lengths[1] && button(`↑ ${MORE} more`, open(top, bottom - MORE)),
    button(`Show ${text}`, open(bottom, bottom)),
  ];
  const rest = bottom > top && el("div", { class: "gap" }, Array.isArray(lines.new) ? buttons : text);
  return [paged(range(from, top), same, 500), isOne ? same(top) : rest, range(bottom, to).map(same)];
}

// Each part is drawn only when it is reached.
function partsOf(lines, split, nameOf) {
  const number = (n, kind) => el("span", { class: `number ${kind}`, "data-n": n == null ? null : n + 1 });
  const row = (...cells) => el("div", { class: "line" }, cells);

  function code(side, n, kind, was = null, authors = []) {
    const index = Number(side === "new");
    const isUnended = kind !== "same" && n === lines.lengths[index] - 1 && lines.unended[index];
    return el(
      { added: "ins", removed: "del" }[kind] ?? "span",
      { class: `code ${kind}` },
      authors.length > 0 && el("span", { class: "author" }, joined(authors.map(nameOf))),
      was == null ? tokens(lines[side][n]) : el(Edited, { line: lines[side][n], was }),
      isUnended && el("span", { class: "badge" }, "no line end"),
    );
  }

  const parts = [];

  // They stand `shift` further down in the old file.
  function between(from, to, shift, isFirst, isLast) {
    const same = (n) =>
      row(number(n + shift, "same"), split && code("new", n, "same"), number(n, "same"), code("new", n, "same"));
    const top = isFirst ? from : Math.min(from + CONTEXT, to);
    const bottom = isLast ? to : Math.max(to - CONTEXT, top);
    parts.push(() => [
      range(from, top).map(same),
      bottom > top && el(Gap, { from: top, to: bottom, lines, same }),
      range(bottom, to).map(same),
    ]);
  }

  let done = 0;
  let shift = 0;
  lines.hunks.forEach(([old, gone, start, come, authors], index) => {
    between(done, start, shift, index === 0, false);
    const isPaired = gone === come;
    const removed = (n, names) => code("old", old + n, "removed", isPaired ? lines.new[start + n] : null, names);
    const added = (n, names) => code("new", start + n, "added", isPaired ? lines.old[old + n] : null, names);
    const first = (isFirst) => (isFirst ? authors : []);
    const nothing = () => [number(null, "void"), el("span", { class: "void" })];
    if (split) {
      for (const n of range(0, Math.max(gone, come))) {
        parts.push(() =>
          row(
            n < gone ? [number(old + n, "removed"), removed(n, first(n === 0 && come === 0))] : nothing(),
            n < come ? [number(start + n, "added"), added(n, first(n === 0))] : nothing(),
          ),
        );
      }
    } else {
      for (const n of range(0, gone))
        parts.push(() => row(number(old + n, "removed"), number(null, "removed"), removed(n, first(n === 0))));
      for (const n of range(0, come))
        parts.push(() => row(number(null, "added"), number(start + n, "added"), added(n, first(n + gone === 0))));
    }
    done = start + come;
    shift = old + gone - done;
  });
  between(done, lines.lengths[1], shift, false, true);
  return parts;
}

function Lines({ lines, split, nameOf }) {
  const parts = useMemo(() => partsOf(lines, split, nameOf), [lines, split, nameOf]);
  return el(
    "div",
    { class: split ? "lines split" : "lines" },
    paged(parts, (part) => part(), 300),
  );
}

// An empty box of about the right height, which fills itself as it comes near. `extras` end its heading.
export function File({ file, nameOf, split = false, extras = null, isFolded = false, onFilled = null }) {
  const [isNear, setNear] = useState(false);
  const [lines, setLines] = useState(null);
  const ref = useReach(() => setNear(true), null);
  const load = () => file.load().then(setLines, (error) => setLines({ hunks: [], error }));
  useEffect(() => {
    if (isNear && !isFolded) load();
  }, [isNear, isFolded, file.id, String(file.subplans)]);
  useLayoutEffect(() => {
    if (lines) onFilled?.(file);
  }, [lines]);
  const height = isFolded ? 34 : 34 + 19 * Math.min(file.added + file.removed + 8, 300);
  const style = lines && !isFolded ? {} : { minHeight: `${height}px` };
  const failed = lines?.error && el("p", { class: "note" }, `${lines.error.message} `, button("Try again", load));
  return el(
    "article",
    { class: "file card", tabindex: -1, "data-path": file.path, ref, style, onFocus: () => setNear(true) },
    isNear &&
      el(
        "div",
        { class: "heading" },
        el("h2", {}, file.path),
        tally(file),
        badges(file),
        el(
          "span",
          { class: "writers" },
          joined(file.subplans.slice(0, 6).map(nameOf)),
          file.subplans.length > 6 && " …",
        ),
        extras?.(file),
      ),
    lines &&
      !isFolded &&
      (lines.hunks.length > 0
        ? el(Lines, { key: JSON.stringify(lines.hunks), lines, split, nameOf })
        : failed || note(lines.note)),
  );
}
