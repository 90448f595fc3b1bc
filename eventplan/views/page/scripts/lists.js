// Lists that are never cut off, and that hold still under the pointer.

import { el, MARKS, toggle, urgency, word } from "page/elements";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const awaiting = new WeakMap();
const nearing = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) awaiting.get(target)?.();
  },
  { scrollMargin: "400px" },
);

// A ref for an element. `reached` is called when that comes near the screen, and is still so after `again` changes.
export function useReach(reached, again) {
  const ref = useRef(null);
  useLayoutEffect(() => {
    const node = ref.current;
    if (!node) return;
    awaiting.set(node, reached);
    nearing.observe(node);
    return () => nearing.unobserve(node);
  }, [again]);
  return ref;
}

function Paged({ items, draw, size }) {
  const [most, setMost] = useState(size);
  const left = items.length - most;
  const ref = useReach(() => setMost(most + size), left > 0 && most);
  const rest =
    left > 0 && el("div", { class: "note rest", key: "the rest", ref }, `${left.toLocaleString("en")} more…`);
  return [items.slice(0, most).map(draw), rest];
}

// The first of some items now, and the rest as they are reached.
export const paged = (items, draw, size = 60) => el(Paged, { items, draw, size });

// Keyed children. While the pointer is on them, or one holds typed text, those that go keep their places, disabled.
export function Steady({ items, growsLeft = false, ...attributes }) {
  const ref = useRef(null);
  const shown = useRef([]);
  const [, redraw] = useState(0);
  const fresh = new Map(
    items
      .flat()
      .filter(Boolean)
      .map((node) => [node.key, node]),
  );
  const isTypedIn = (node) =>
    [...(ref.current?.querySelectorAll("textarea") ?? [])].some(
      (box) => box.value && box.closest(".slot").dataset.key === node.key,
    );
  const isHeld = ref.current?.matches(":hover");
  const old = shown.current.filter((node) => isHeld || (!fresh.has(node.key) && isTypedIn(node)));
  const keys = new Set(old.map((node) => node.key));
  const kept = old.map((node) => fresh.get(node.key) ?? node);
  const added = [...fresh.values()].filter((node) => !keys.has(node.key));
  shown.current = growsLeft ? [...added, ...kept] : [...kept, ...added];
  const slot = (node) =>
    el(
      "fieldset",
      { key: node.key, class: "slot", role: "none", "data-key": node.key, disabled: !fresh.has(node.key) },
      node,
    );
  return el("div", { ref, onPointerLeave: () => redraw((times) => times + 1), ...attributes }, shown.current.map(slot));
}

// The most urgent first. Rows stay where they are while `isMoving`, and while the pointer is on the list.
export function useOrder(rows, isMoving, list) {
  const places = useRef(new Map());
  if (places.current.size === 0 || !(isMoving || list.current?.matches(":hover"))) {
    const sorted = rows.toSorted((a, b) => urgency(a.state) - urgency(b.state));
    places.current = new Map(sorted.map((row, n) => [row.name, n]));
    return sorted;
  }
  const placeOf = (row) => places.current.get(row.name) ?? rows.length;
  return rows.toSorted((a, b) => placeOf(a) - placeOf(b));
}

// Buttons that keep a list to one state, each with its count. The chosen one stays when none is left.
export function stateChips(id, states, chosen, choose) {
  const groups = Map.groupBy(states, (state) => state);
  if (chosen && !groups.has(chosen)) groups.set(chosen, []);
  const chip = ([state, all]) =>
    toggle(
      `${MARKS[state]} ${all.length.toLocaleString("en")} ${word(state)}`,
      state === chosen,
      () => choose(state === chosen ? null : state),
      { class: `chip ${state}`, key: state },
    );
  return el(Steady, { id, class: "chips", items: [...groups].sort(([a], [b]) => urgency(a) - urgency(b)).map(chip) });
}
