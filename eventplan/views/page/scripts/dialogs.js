// Asking before an action. What is typed is kept until it has been sent, whatever closes the dialog.

import { button, el, visible } from "page/elements";
import { state, update } from "page/state";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

export const drafts = {
  get: (key) => JSON.parse(sessionStorage.getItem(`draft ${key}`)),
  set: (key, value) => sessionStorage.setItem(`draft ${key}`, JSON.stringify(value)),
  forget: (key) => sessionStorage.removeItem(`draft ${key}`),
};

export function field(label, name, attributes = {}) {
  const { value = "", ...more } = /** @type {Record<string, any>} */ (attributes);
  const tag = "rows" in more ? "textarea" : "input";
  return el("label", { class: "field" }, label, el(tag, { name, spellcheck: false, defaultValue: value, ...more }));
}

export const tick = (label, name, defaultChecked = false) =>
  el("label", {}, el("input", { type: "checkbox", name, defaultChecked }), label);
export const choice = (label, name, options) =>
  el(
    "label",
    { class: "field" },
    label,
    el(
      "select",
      { name },
      options.map((value) => el("option", { value }, value)),
    ),
  );

function valuesOf(form) {
  const named = [...form.elements].filter((one) => one.name);
  return Object.fromEntries(named.map((one) => [one.name, one.type === "checkbox" ? one.checked : one.value]));
}

// `submit` gets the fields that were filled in, and the `memo` that the text began with. A refusal is shown here.
export function Form({ draft, submit, memo = null, buttons, children }) {
  const ref = useRef(null);
  const [problem, setProblem] = useState(null);
  const [isBusy, setBusy] = useState(false);
  const [kept, setKept] = useState(() => drafts.get(draft));
  useLayoutEffect(() => {
    for (const [name, value] of Object.entries(kept?.values ?? {})) {
      const control = ref.current.elements.namedItem(name);
      if (control) control[control.type === "checkbox" ? "checked" : "value"] = value;
    }
  }, []);

  function discard() {
    drafts.forget(draft);
    ref.current?.reset();
    setKept(null);
  }

  async function onSubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    const given = Object.entries(valuesOf(event.target)).filter(([, value]) => value);
    setBusy(true);
    try {
      await submit(Object.fromEntries(given), kept ? kept.memo : memo);
      discard();
      setProblem(null);
    } catch (error) {
      setProblem(visible(error.message));
    }
    setBusy(false);
  }

  const onInput = () => drafts.set(draft, { values: valuesOf(ref.current), memo: kept ? kept.memo : memo });
  return el(
    "form",
    { ref, onSubmit, onInput, "aria-busy": isBusy },
    children,
    kept &&
      el(
        "p",
        { class: "faint" },
        "This has what you typed before. ",
        button("Start again", discard, { class: "quiet" }),
      ),
    problem && el("p", { role: "alert", class: "problem" }, problem),
    el("div", { class: "actions" }, buttons),
  );
}

export function ask(
  title,
  body,
  label,
  submit,
  { about = location.hash.match(/(plan|campaign)=\w+/)?.[0], memo = null } = {},
) {
  update({ problem: null, dialog: { title, body, label, submit, memo, draft: `${about} ${title}` } });
}

export function Dialog({ title, body, label, submit, memo, draft }) {
  const ref = useRef(null);
  useLayoutEffect(() => ref.current.showModal(), []);
  const close = () => ref.current?.close();
  const buttons = [button("Not now", close), el("button", { class: "primary" }, label)];
  const onClose = () => state.dialog?.draft === draft && update({ dialog: null });
  return el(
    "dialog",
    { ref, "aria-labelledby": "dialog-title", onClose },
    el(
      Form,
      { draft, memo, buttons, submit: (...given) => submit(...given).then(close) },
      el("h2", { id: "dialog-title" }, title),
      body,
    ),
  );
}
