// The reader's place among the files, and their marks for what they have seen.

import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

// By scope: the file at the top, and how far into it.
const anchors = new Map();

const boxesIn = (list) => [...list.querySelectorAll(".file")];
const boxOf = (list, path) => list.querySelector(`.file[data-path="${CSS.escape(path)}"]`);
const depthOf = (list, box) => Math.max(list.getBoundingClientRect().top, 0) - box.getBoundingClientRect().top;

function isOnScreen(list, box) {
  const depth = depthOf(list, box);
  return depth < box.offsetHeight - 20 && -depth < Math.min(list.clientHeight, innerHeight) - 20;
}

// A new scope opens where it was left, or else at the file that was being read.
export function usePlace(scope) {
  const list = useRef(null);
  // The file that was last chosen, and a place that is still to be reached as files fill.
  const { current: reader } = useRef({ chosen: null, wanted: null, last: null });

  function reach() {
    const box = reader.wanted && boxOf(list.current, reader.wanted.path);
    if (box) list.current.scrollTop += reader.wanted.depth - depthOf(list.current, box);
  }

  useLayoutEffect(() => {
    const path = reader.chosen ?? reader.last?.path;
    reader.wanted = anchors.get(scope) ?? (path && { path, depth: 0 });
    list.current.scrollTop = 0;
    reach();
  }, [scope]);

  const top = () => boxesIn(list.current).find((box) => isOnScreen(list.current, box));

  // The one that was chosen, while it can be seen.
  function current() {
    const box = reader.chosen && boxOf(list.current, reader.chosen);
    return (box && isOnScreen(list.current, box) ? box : top())?.dataset.path;
  }

  function goTo(path) {
    const box = path && boxOf(list.current, path);
    if (!box) return;
    Object.assign(reader, { chosen: path, wanted: { path, depth: 0 } });
    box.scrollIntoView({ block: "start" });
    box.focus({ preventScroll: true });
  }

  function onScroll() {
    const box = top();
    if (!box) return;
    reader.last = { path: box.dataset.path, depth: depthOf(list.current, box) };
    anchors.set(scope, reader.last);
  }

  function takeOver(event) {
    reader.wanted = null;
    if (event.type !== "wheel") reader.chosen = event.target.closest(".file")?.dataset.path ?? reader.chosen;
  }

  function onFilled(file) {
    if (file.path !== reader.wanted?.path) return;
    reach();
    reader.wanted = null;
  }

  const attributes = { ref: list, onScroll, onWheel: takeOver, onPointerDown: takeOver, onKeyDown: takeOver };
  return { attributes, current, goTo, onFilled };
}

// Each mark has a key of its own, so that no tab overwrites another's. It lasts as long as the file's content.
export function useSeen(plan) {
  const [changes, setChanges] = useState(0);
  const changed = () => setChanges((times) => times + 1);
  useEffect(() => {
    addEventListener("storage", changed);
    return () => removeEventListener("storage", changed);
  }, []);
  const keyOf = (file) => `seen ${plan} ${file.id} ${file.path}`;
  const marks = new Set(Object.keys(localStorage));

  function set(file, isSeen) {
    if (isSeen) localStorage.setItem(keyOf(file), "1");
    else localStorage.removeItem(keyOf(file));
    changed();
  }

  return { changes, has: (file) => marks.has(keyOf(file)), set };
}
