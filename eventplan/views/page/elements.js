// Making elements. Every value enters the document as a text node or an attribute, never as markup.

const $ = (id) => document.getElementById(id);
const MARKS = {
  queued: "○", processing: "▶", complete: "●", merged: "✓", errored: "✕", cancelled: "–", conflicted: "!", dropped: "–",
  waiting: "?", interrupted: "‖", undone: "↶", verified: "✓", unverified: "○", failed: "✕", advisory: "·",
  campaign: "≡", running: "▶", unchanged: "–", ready: "●", published: "↑", closed: "–",
};
const WORDS = { errored: "failed", processing: "running", complete: "finished" };
// The order in which states deserve attention.
const URGENCY = ["errored", "failed", "conflicted", "waiting", "processing", "running", "cancelled"];
const SVG_TAGS = new Set(["svg", "g", "rect", "text", "path", "title"]);
// Characters that would hide, or reorder the text around them.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

const visible = (text) => text.replace(UNSEEN, (char) => (char === "\r" ? "␍" : `‹U+${char.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`));

function el(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function" || name === "value") node[name] = value;
    else if (name === "style") Object.assign(node.style, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(typeof child === "string" ? visible(child) : child);
  return node;
}

const word = (state) => WORDS[state] ?? state;
const urgency = (state) => (URGENCY.indexOf(state) + 1 || 99);
const count = (number, noun, many = `${noun}s`) => `${number.toLocaleString("en")} ${number === 1 ? noun : many}`;
const dollars = (cost) => `$${cost.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: cost < 0.1 ? 6 : 2 })}`;
const spending = (cost, tokens) => [cost != null && dollars(cost), tokens != null && count(tokens, "token")].filter(Boolean).join(", ");
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const mark = (state) => el("span", { class: `mark ${state}`, role: "img", "aria-label": word(state) }, MARKS[state]);
const pill = (state, text) => el("span", { class: `pill ${state}` }, `${MARKS[state]} ${text}`);
const faint = (...body) => body.some(Boolean) && el("div", { class: "faint" }, ...body);
const note = (text) => text && el("p", { class: "note" }, text);
const item = (state, ...body) => el("div", { class: "item" }, mark(state), el("div", {}, ...body));
const section = (title, rows) => rows.length > 0 && el("section", {}, el("h2", {}, title), rows);
const button = (label, onclick, more = {}) => el("button", { type: "button", "data-focus": more["aria-label"] ?? label, onclick, ...more }, label);
const toggle = (label, pressed, onclick, more) => button(label, onclick, { "aria-pressed": String(Boolean(pressed)), ...more });
const addressOf = (fields) => `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value).map(([name, value]) => [name, String(value)]))}`;
const link = (fields, ...body) => el("a", { href: addressOf(fields), "data-focus": addressOf(fields) }, ...body);
const outsideLink = (url, text = url) => (/^https?:\/\//.test(url) ? el("a", { href: url, target: "_blank", rel: "noreferrer" }, text) : url);
const joined = (nodes) => nodes.flatMap((node, n) => (n ? [", ", node] : [node]));

function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 90 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

// Redraw a part only when its values change, so that selection, scrolling and focus survive.
const drawn = new Map();
function show(id, values, draw) {
  const key = JSON.stringify(values);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const focused = $(id).contains(document.activeElement) && document.activeElement.dataset.focus;
  $(id).replaceChildren(...[draw()].flat(2).filter(Boolean).map((child) => (typeof child === "string" ? visible(child) : child)));
  if (focused) [...$(id).querySelectorAll("[data-focus]")].find((node) => node.dataset.focus === focused)?.focus();
}

const nearing = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearing.unobserve(target);
    target.reached();
  }
}, { scrollMargin: "400px" });

function whenReached(node, reached) {
  nearing.observe(Object.assign(node, { reached }));
  return node;
}

// The first of some items now, and the rest as they are reached, so that no list is cut off or slow.
function paged(items, draw, size = 60, from = 0) {
  const nodes = items.slice(from, from + size).flatMap(draw);
  if (from + size >= items.length) return nodes;
  const more = () => rest.isConnected && rest.replaceWith(...paged(items, draw, size, from + size));
  const rest = whenReached(el("div", { class: "note" }, `${(items.length - from - size).toLocaleString("en")} more…`), more);
  return [...nodes, rest];
}

// Buttons that keep a list to one state, each with its count.
function stateChips(states, chosen, choose) {
  const groups = [...Map.groupBy(states, (state) => state)].sort(([a], [b]) => urgency(a) - urgency(b));
  return groups.map(([state, all]) =>
    toggle(`${MARKS[state]} ${all.length.toLocaleString("en")} ${word(state)}`, state === chosen, () => choose(state === chosen ? null : state), { class: `chip ${state}`, "data-focus": state }));
}
