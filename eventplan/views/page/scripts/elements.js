// Making elements. Every value enters the document as a text node or an attribute, never as markup.

import { h } from "preact";

export const MARKS = {
  queued: "○",
  processing: "▶",
  complete: "●",
  merged: "✓",
  errored: "✕",
  cancelled: "–",
  conflicted: "!",
  dropped: "–",
  waiting: "?",
  interrupted: "‖",
  undone: "↶",
  verified: "✓",
  unverified: "○",
  failed: "✕",
  advisory: "·",
  campaign: "≡",
  running: "▶",
  unchanged: "–",
  ready: "●",
  published: "↑",
  open: "↑",
  closed: "–",
  replaced: "–",
};
const WORDS = { errored: "failed", processing: "running", complete: "finished" };
// The order in which states deserve attention.
const URGENCY = ["errored", "failed", "conflicted", "waiting", "interrupted", "processing", "running", "cancelled"];
// biome-ignore lint/suspicious/noControlCharactersInRegex: they would hide, or reorder the text around them
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

const named = (char) => `‹U+${char.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}›`;
export const visible = (text) => text.replace(UNSEEN, (char) => (char === "\r" ? "␍" : named(char)));

function shown(child) {
  if (Array.isArray(child)) return child.map(shown);
  return typeof child === "string" ? visible(child) : child || null;
}

export const el = (tag, attributes, ...children) => h(tag, attributes, ...children.map(shown));

export const word = (state) => WORDS[state] ?? state;
export const urgency = (state) => URGENCY.indexOf(state) + 1 || 99;
export const count = (number, noun, many = `${noun}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? noun : many}`;
export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
export const some = (names) => names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");
export const joined = (nodes) => nodes.flatMap((node, n) => (n ? [", ", node] : [node]));

// Names often share a long beginning, so their ends are what is kept.
export const shortName = (name, most) => (name.length > most ? `${name.slice(0, 4)}…${name.slice(5 - most)}` : name);
export const longName = (name) =>
  el("span", { class: "name", title: name }, el("span", {}, name.slice(0, -16)), el("span", {}, name.slice(-16)));

export const mark = (state) =>
  el("span", { class: `mark ${state}`, role: "img", "aria-label": word(state) }, MARKS[state]);
export const pill = (state, text) => el("span", { class: `pill ${state}` }, `${MARKS[state]} ${text}`);
export const faint = (...body) => body.some(Boolean) && el("div", { class: "faint" }, ...body);
export const note = (text) => text && el("p", { class: "note" }, text);
export const item = (state, ...body) => el("div", { class: "item" }, mark(state), el("div", {}, ...body));
export const section = (title, rows) => rows.length > 0 && el("section", { key: title }, el("h2", {}, title), rows);

// Its key keeps it from ever becoming another button.
export const button = (label, onClick, more = {}) =>
  el("button", { type: "button", key: more["aria-label"] ?? label, onClick, ...more }, label);
export const toggle = (label, pressed, onClick, more = {}) =>
  button(label, onClick, { "aria-pressed": String(Boolean(pressed)), ...more });
export const filterBox = (id, label, value, set) =>
  el("input", {
    id,
    type: "search",
    placeholder: label,
    "aria-label": label,
    value,
    onInput: (event) => set(event.target.value),
  });

export function addressOf(fields) {
  const given = Object.entries(fields).filter(([, value]) => value);
  return `#${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

export const link = (fields, ...body) => el("a", { href: addressOf(fields) }, ...body);
export const outsideLink = (url, text = url) =>
  /^https?:\/\//.test(url) ? el("a", { href: url, target: "_blank", rel: "noreferrer" }, text) : url;

export function duration(ms) {
  const seconds = Math.max(ms, 0) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 90 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

const dollars = (cost) =>
  `$${cost.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: cost < 0.1 ? 6 : 2 })}`;
export const spending = (cost, tokens) =>
  [cost != null && dollars(cost), tokens != null && count(tokens, "token")].filter(Boolean).join(", ");

export function spentOfCap({ cost, tokens, max_cost, max_tokens }) {
  const against = (spent, cap, text) =>
    cap != null &&
    el(
      "span",
      { class: "spent" },
      el("meter", { value: spent ?? 0, max: cap, high: 0.8 * cap, optimum: 0, "aria-label": "Spent of the cap" }),
      text,
    );
  return [
    against(cost, max_cost, `${dollars(cost ?? 0)} of ${dollars(max_cost ?? 0)}`),
    against(tokens, max_tokens, `${(tokens ?? 0).toLocaleString("en")} of ${count(max_tokens ?? 0, "token")}`),
    spending(max_cost == null ? cost : null, max_tokens == null ? tokens : null),
  ]
    .filter(Boolean)
    .map((part) => el("span", {}, part));
}
