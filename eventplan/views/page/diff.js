// One changed file: its heading, and its lines unified or side by side.

const CONTEXT = 3;
const MORE = 20;
const MODES = { 100644: "a plain file", 100755: "executable", 120000: "a symbolic link", 160000: "a submodule" };
const SETTLED = { structured: "merged by syntax", regenerate: "regenerated" };

const range = (from, to) => Array.from({ length: Math.max(to - from, 0) }, (_, n) => from + n);
const tally = (file) => el("span", { class: "tally" }, file.added > 0 && el("span", { class: "plus" }, `+${file.added}`), file.removed > 0 && el("span", { class: "minus" }, `−${file.removed}`));

function badges({ from, modes: [before, after], binary, settled }) {
  const kind = (mode) => (mode === "100644" ? "" : `, ${MODES[mode]}`);
  return [
    !before && `new${kind(after)}`, !after && "deleted", from && `renamed from ${from}`,
    before && after && before !== after && `was ${MODES[before]}, now ${MODES[after]}`, binary && "binary", SETTLED[settled],
  ].filter(Boolean).map((text) => el("span", { class: `badge${text === SETTLED[settled] ? " conflicted" : ""}` }, text));
}

function drawLines(lines, split, nameOf) {
  const code = (side, n, kind) => {
    const line = lines[side][n];
    const last = n === lines.lengths[Number(side === "new")] - 1 && lines.unended[Number(side === "new")];
    return el(kind === "added" ? "ins" : kind === "removed" ? "del" : "span", { class: `code ${kind}` },
      typeof line === "string" ? line : line.map(([token, text]) => (token ? el("span", { class: `t${token}` }, text) : text)),
      last && kind !== "same" && el("span", { class: "badge" }, "no line end"));
  };
  const number = (n, kind) => el("span", { class: `number ${kind}`, "data-n": n == null ? null : n + 1 });
  const half = (side, n, kind) => (n == null ? [number(null, "void"), el("span", { class: "void" })] : [number(n, kind), code(side, n, kind)]);
  const row = (...cells) => el("div", { class: "line" }, cells);
  const same = (n, shift) => row(number(n + shift, "same"), split && code("new", n, "same"), number(n, "same"), code("new", n, "same"));

  // The unchanged new lines `from` to `to`, which stand `shift` further down in the old file.
  function gap(from, to, shift) {
    if (to - from <= 1 && (to <= from || from in lines.new)) return range(from, to).map((n) => same(n, shift));
    const open = (top, bottom) => () => {
      const inner = gap(top, bottom, shift);
      node.replaceWith(...paged(range(from, top), (n) => same(n, shift), 500), ...inner, ...range(bottom, to).map((n) => same(n, shift)));
      (inner[0]?.querySelector("button") ?? $("diff")).focus({ preventScroll: true });
    };
    const long = to - from > MORE;
    const text = count(to - from, "unchanged line");
    const node = el("div", { class: "gap" }, Array.isArray(lines.new) ? [
      long && from > 0 && button(`↓ ${MORE} more`, open(from + MORE, to)),
      long && to < lines.lengths[1] && button(`↑ ${MORE} more`, open(from, to - MORE)),
      button(`Show ${text}`, open(to, to)),
    ] : text);
    return [node];
  }

  // Each part is drawn only when it is reached.
  const parts = [];
  function between(from, to, shift, first, last) {
    const top = first ? from : Math.min(from + CONTEXT, to);
    const bottom = last ? to : Math.max(to - CONTEXT, top);
    parts.push(() => [...range(from, top).map((n) => same(n, shift)), ...gap(top, bottom, shift), ...range(bottom, to).map((n) => same(n, shift))]);
  }

  let done = 0;
  let shift = 0;
  lines.hunks.forEach(([old, gone, start, come, authors], index) => {
    between(done, start, shift, index === 0, false);
    const first = parts.length;
    if (split) {
      for (const n of range(0, Math.max(gone, come))) {
        parts.push(() => row(...half("old", n < gone ? old + n : null, "removed"), ...half("new", n < come ? start + n : null, "added")));
      }
    } else {
      for (const n of range(old, old + gone)) parts.push(() => row(number(n, "removed"), number(null, "removed"), code("old", n, "removed")));
      for (const n of range(start, start + come)) parts.push(() => row(number(null, "added"), ...half("new", n, "added")));
    }
    const plain = parts[first];
    parts[first] = () => {
      const node = plain();
      if (authors.length > 0) node.lastChild.prepend(el("span", { class: "author" }, joined(authors.map(nameOf))));
      return node;
    };
    [done, shift] = [start + come, old + gone - start - come];
  });
  between(done, lines.lengths[1], shift, false, true);
  return el("div", { class: split ? "lines split" : "lines" }, paged(parts, (part) => part(), 300));
}

// An empty box of about the right height, which fills itself as it comes near. `extras` end its heading.
function drawFile(file, { split, nameOf, extras = () => [], isFolded = () => false }) {
  const box = el("article", { class: "file card", tabindex: -1 });
  box.style.minHeight = `${isFolded(file) ? 34 : 34 + 19 * Math.min(file.added + file.removed + 8, 300)}px`;
  const body = el("div", {});
  box.fill = async () => {
    nearing.unobserve(box);
    if (!box.hasChildNodes()) {
      box.append(el("div", { class: "heading" }, el("h2", {}, file.path), tally(file), badges(file),
        el("span", { class: "writers" }, joined(file.subplans.slice(0, 6).map(nameOf)), file.subplans.length > 6 && " …"), extras(file, box)), body);
    }
    body.hidden = isFolded(file);
    if (!body.hidden && !box.loading) {
      box.loading = true;
      const lines = await file.load().catch((error) => ({ hunks: [], error }));
      box.loading = !lines.error;
      const failed = lines.error && el("p", { class: "note" }, `${lines.error.message} `, button("Try again", box.fill));
      body.replaceChildren(lines.hunks.length > 0 ? drawLines(lines, split, nameOf) : failed || note(lines.note) || "");
    }
    box.style.minHeight = "";
  };
  return whenReached(box, box.fill);
}
