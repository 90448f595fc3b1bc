// The Changes tab: the tree of files, what has been seen, and the files themselves.

const review = { plan: null, key: null, files: [], note: null, boxes: new Map(), current: null, seen: new Set() };
const isSplit = () => localStorage.getItem("layout") === "split";
const seenKey = (file) => `${file.id} ${file.path}`;
const isSeen = (file) => review.seen.has(seenKey(file));

function setSeen(file, seen) {
  review.seen[seen ? "add" : "delete"](seenKey(file));
  localStorage.setItem(`seen ${review.plan}`, JSON.stringify([...review.seen]));
  const box = review.boxes.get(file);
  box.fill();
  box.querySelector("input").checked = seen;
  box.scrollIntoView({ block: "nearest" });
  file.entry?.classList.toggle("seen", seen);
  drawTotals();
}

function goToFile(file) {
  if (!file) return;
  const box = review.boxes.get(file);
  const jump = () => review.current === file && box.scrollIntoView({ block: "start" });
  review.current = file;
  jump();
  box.fill().then(jump);
  box.focus({ preventScroll: true });
}

function stepFile(step) {
  const files = [...review.boxes.keys()];
  goToFile(files[Math.max(files.indexOf(review.current) + step, 0)]);
}

// `depth` is how much of each path the folders above have taken.
function drawTree(files, depth, open) {
  const groups = [...Map.groupBy(files, (file) => file.path.slice(0, file.path.indexOf("/", depth) + 1) || file)];
  return paged(groups, ([key, inner]) => {
    if (typeof key !== "string") {
      key.entry = el("button", { class: `entry${isSeen(key) ? " seen" : ""}`, title: key.path, onclick: () => goToFile(key) }, el("span", {}, key.path.slice(depth)), tally(key));
      return key.entry;
    }
    const content = el("div", {});
    const fill = () => content.hasChildNodes() || content.append(...drawTree(inner, key.length, open));
    const sum = (side) => inner.reduce((total, file) => total + file[side], 0);
    const opened = open || groups.length === 1;
    if (opened) fill();
    return el("details", { open: opened && "", ontoggle: fill },
      el("summary", { class: "entry" }, el("span", {}, key.slice(depth), el("span", { class: "faint" }, ` ${inner.length}`)), tally({ added: sum("added"), removed: sum("removed") })), content);
  });
}

function drawTotals() {
  const { files } = review;
  const sum = (side) => files.reduce((total, file) => total + file[side], 0).toLocaleString("en");
  $("totals").textContent = files.length > 0 ? `${count(files.length, "file")}, +${sum("added")} −${sum("removed")}, ${files.filter(isSeen).length} seen` : "";
}

function drawFiles() {
  const words = $("file-filter").value.toLowerCase();
  const editable = view.actions.includes("revise") && !place().rival;
  show("layout", isSplit(), () => ["unified", "split"].map((layout) =>
    toggle(layout === "split" ? "Side by side" : "Unified", isSplit() === (layout === "split"), () => { localStorage.setItem("layout", layout); drawFiles(); })));
  show("diff", [review.key, words, isSplit(), editable], () => {
    const files = review.files.filter((file) => [file.path, file.from ?? "", ...file.subplans].some((text) => text.toLowerCase().includes(words)));
    const extras = (file) => [
      editable && file.modes[1] && !file.binary && file.subplans.length > 0 && button("Edit", () => editFile(file), { "aria-label": `Edit ${file.path}` }),
      el("label", {}, el("input", { type: "checkbox", checked: isSeen(file) && "", "aria-label": `Seen ${file.path}`, onchange: (event) => setSeen(file, event.target.checked) }), "Seen"),
    ];
    const options = { split: isSplit(), nameOf: (name) => subplanLink(name), extras, isFolded: isSeen };
    for (const box of review.boxes.values()) nearing.unobserve(box);
    review.boxes = new Map(files.map((file) => [file, Object.assign(drawFile(file, options), { onclick: () => { review.current = file; } })]));
    review.current = null;
    $("tree").replaceChildren(...drawTree(files, 0, files.length <= 100));
    return [note(review.note ?? (files.length === 0 && (words ? "No file matches." : "No changes."))), ...review.boxes.values()];
  });
  drawTotals();
}

const REVISED = { drop: "the drop of", restore: "the return of", amend: "the amendment of", rebase: "the rebase" };

async function drawChanges(sub) {
  const { status, revised, actions } = view;
  const { rival, since } = place();
  const scope = { at: status.version, subplan: sub?.name, rival: sub && rival, since: !sub && revised && since ? 1 : null };
  show("scope", [scope, revised, actions, sub?.state, sub?.winner], () => [
    toggle("Whole plan", !sub && !scope.since, () => go({ subplan: null, rival: null, since: null })),
    revised && toggle(`Since ${REVISED[revised.why]} ${shorten(revised.subplan ?? "", 30)}`.trim(), scope.since, () => go({ subplan: null, rival: null, since: 1 })),
    sub && toggle(`Only ${shorten(sub.name, 30)}`, !rival, () => go({ rival: null })),
    sub?.rivals.filter((one) => one.files != null).map((one) => toggle(`Rival ${one.name}`, one.name === rival, () => go({ rival: one.name }))),
    sub && (rival ? actions.includes("revise") && rival !== sub.winner && button(`Take ${rival}`, () => takeRival(sub, rival)) : subplanButtons(sub)),
  ]);
  const asked = JSON.stringify([status.id, scope]);
  if (review.asked !== asked) {
    const listed = await source.changes(status.id, scope);
    const key = JSON.stringify([status.id, scope.subplan, scope.rival, scope.since, listed.note, listed.files]);
    if (key !== review.key) Object.assign(review, listed, { key, note: listed.note });
    Object.assign(review, { asked, plan: status.id, seen: new Set(JSON.parse(localStorage.getItem(`seen ${status.id}`) ?? "[]")) });
  }
  drawFiles();
}
