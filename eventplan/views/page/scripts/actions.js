// What the user can do to a plan. Each request names the version that was on the screen.

import { ask, choice, field, tick } from "page/dialogs";
import { button, el, faint, some } from "page/elements";
import { complain, drawing, refresh, refreshLists, source, state, update } from "page/state";

const REVISING = ["drop", "amend", "rebase", "resolve", "retry", "resume", "answer"];
const CHANGED = "The plan has changed since you saw it, so nothing was done.";

export async function send(id, action, body) {
  document.body.classList.add("busy");
  try {
    const answer = await source.act(id, action, body);
    update({ remark: answer.note, awaited: REVISING.includes(action) ? id : state.awaited });
    return answer;
  } finally {
    document.body.classList.remove("busy");
    await Promise.all([refresh(), refreshLists()]);
  }
}

// What a decision rests on. Other events, such as a comment on the pull request, do not make it void.
const basisOf = ({ status }) =>
  JSON.stringify([status.id, status.tree, status.passed, status.conflicts, status.waiting]);

// Binds the plan as it was drawn, since a dialog may stay open while it changes. Only what lands is refused for good.
function acting(lands = false) {
  const { id } = drawing.view.status;
  let basis = basisOf(drawing.view);
  return async (action, body = {}) => {
    await refresh();
    if (state.view.status.id !== id) throw new Error(CHANGED);
    if (basisOf(state.view) !== basis) {
      if (!lands) basis = basisOf(state.view);
      throw new Error(lands ? `${CHANGED} Look at it again.` : `${CHANGED} Send this again to go ahead.`);
    }
    return send(id, action, { ...body, version: state.view.status.version });
  };
}

export function act(action, body = {}) {
  // First, as clearing a problem draws what has come meanwhile.
  const go = acting(action === "apply");
  complain(null);
  go(action, body).catch(complain);
}

export function askThen(title, body, label, action, fixed = {}) {
  const go = acting(["apply", "publish", "merge"].includes(action));
  ask(title, body, label, (given) => go(action, { ...fixed, ...given }));
}

// A text box gives its lines back with bare line feeds, so a file's own endings are put back.
const editor = (files) =>
  files.map(([path, text], n) =>
    field(path, `file ${n}`, { rows: files.length > 1 ? 12 : 22, wrap: "off", value: text }),
  );
const edited = (files, given) =>
  Object.fromEntries(
    files.map(([path, text], n) => [
      path,
      (given[`file ${n}`] ?? "").replaceAll("\n", text.includes("\r\n") ? "\r\n" : "\n"),
    ]),
  );

// The edit is merged from the event at which its text was read, so it can be sent whatever has happened since.
export async function editFile({ path, subplans }, at, only) {
  const { id } = state.view.status;
  const subplan = only ?? subplans.at(-1);
  const text = await source.text(id, at, only, path).catch(complain);
  if (text == null) return;
  const whose = only || subplans.length === 1 ? subplan : "the subplan whose lines it touches";
  const help = faint(`Your edit becomes part of ${whose}, and the result is merged and checked again.`);
  const files = [[path, text]];
  const save = (given, from) => send(id, "amend", { subplan, files: edited(files, given), ...from });
  ask(`Edit ${path}`, [help, editor(files)], "Save", save, {
    about: JSON.stringify([id, only]),
    memo: { at, merged: !only },
  });
}

export function editConflicts(subplan, files) {
  const go = acting();
  const help = `Between the markers stand what has merged (ours), the base, and ${subplan} (theirs). Leave what you want, and no marker.`;
  const resolve = (given, first) => {
    if (first !== JSON.stringify(files))
      throw new Error("The conflict has changed since you typed this. Copy what you need, and start again.");
    return go("resolve", { subplan, files: edited(files, given) });
  };
  ask(`Resolve the conflict of ${subplan}`, [faint(help), editor(files)], "Resolve", resolve, {
    memo: JSON.stringify(files),
  });
}

export const verdictOf = (rival) =>
  [rival.state === "complete" ? "passed" : "did not pass", rival.score != null && `score ${rival.score}`]
    .filter(Boolean)
    .join(", ");

export function takeRival(sub, take) {
  const dependents = state.view.subplans.filter((one) => one.needs.includes(sub.name)).map((one) => one.name);
  askThen(
    `Take ${take} for ${sub.name}`,
    [
      faint(`This sets aside the result of ${sub.winner ?? "its present rival"}, with your amendments of it.`),
      el(
        "ul",
        {},
        sub.rivals.map((rival) => el("li", {}, `${rival.name}: ${verdictOf(rival)}`)),
      ),
      dependents.length > 0 &&
        tick(`Run ${some(dependents)} again, in place of what they made from the old result`, "rerun", true),
    ],
    "Take it",
    "amend",
    { subplan: sub.name, take },
  );
}

export const amendFields = (hasAgent) => [
  field("A command", "command", { required: !hasAgent }),
  hasAgent && field("Or a prompt for its agent", "prompt", { rows: 4 }),
];

// From outside the plan's own screen, so the subplan is still to be chosen.
export function amendOne({ plan, subplans, has_agent, version }) {
  const help = faint("This runs on the subplan's result, which is merged and checked again. Sync then pushes it.");
  ask(
    "Amend",
    [help, choice("Subplan", "subplan", subplans), amendFields(has_agent)],
    "Amend",
    (given) => send(plan, "amend", { ...given, version }),
    { about: plan },
  );
}

export function subplanButtons(sub) {
  const may = (action) => state.view.actions.includes(action);
  const subplan = sub.name;
  const amend = () =>
    askThen(
      `Amend ${subplan}`,
      [
        faint(
          "This runs on the subplan's result, which is then merged and checked again. To edit a file yourself, use Edit in Changes.",
        ),
        amendFields(sub.has_agent),
        tick("Run the subplans that depend on it again", "rerun"),
      ],
      "Amend",
      "amend",
      { subplan },
    );
  const drop = () =>
    askThen(
      `Drop ${subplan}`,
      faint(
        "Its changes are left out, with those of every subplan that needs it. The rest is merged and checked again. You can restore it.",
      ),
      "Drop",
      "drop",
      { subplan },
    );
  const isDropped = sub.state === "dropped";
  return [
    may("cancel") && ["queued", "processing"].includes(sub.state) && button("Cancel subplan…", () => cancel(subplan)),
    may("retry") &&
      ["errored", "cancelled"].includes(sub.state) &&
      button("Retry subplan", () => act("retry", { subplan })),
    may("revise") && isDropped && button("Restore", () => act("drop", { subplan, restore: true })),
    may("revise") && !isDropped && sub.has_result && button("Amend…", amend),
    may("revise") && !isDropped && button("Drop…", drop),
  ];
}

// A running plan changes all the time, so this names no version.
function cancel(subplan = undefined) {
  const { status, subplans } = state.view;
  const running = subplans.filter((one) => one.state === "processing" && (subplan ?? one.name) === one.name);
  const lost =
    running.length > 0
      ? `The unfinished work of ${some(running.map((one) => one.name))} is discarded.`
      : "Whatever is running is stopped.";
  ask(
    `Cancel ${subplan ?? "the plan"}`,
    faint(`${lost} Finished results are kept, and Retry runs the rest.`),
    "Cancel it",
    () => send(status.id, "cancel", { subplan }),
  );
}

function makeBranch() {
  const earlier = state.view.status.deliveries.findLast((one) => one.kind === "branch")?.branch;
  askThen(
    "Make a branch",
    [
      faint("The result becomes commits on a branch. Your files stay as they are."),
      field("Branch", "branch", { required: true, value: earlier ?? "" }),
      tick("One commit for everything", "squash"),
      tick("Sign off", "signoff"),
      earlier && tick("Replace the commits of the branch that this plan made", "update"),
    ],
    "Make the branch",
    "apply",
  );
}

const publish = () =>
  askThen(
    "Publish",
    [
      faint("This pushes the result, and opens or updates its pull request."),
      field("Branch, if not the plan's own", "branch"),
      field("Remote, if not the usual one", "remote"),
      tick("As a draft", "draft"),
    ],
    "Publish",
    "publish",
  );

const rebase = () =>
  askThen(
    "Rebase",
    [
      faint("The result is carried onto a new base, and checked again."),
      field("Onto a git revision, if not your files as they are now", "onto"),
      tick("Discard the results, and run every subplan again", "rerun"),
    ],
    "Rebase",
    "rebase",
  );

export function rerunWords(names) {
  return `This discards the ${names.length > 1 ? "results" : "result"} of ${some(names)}, to be made again on top of what has merged.`;
}

function rerun() {
  const names = [...new Set(state.view.status.conflicts.map((conflict) => conflict.subplans.at(-1)))];
  askThen("Rerun what conflicts", faint(rerunWords(names)), "Rerun", "resolve", { rerun: true });
}

function undo() {
  askThen(
    "Undo",
    faint("This takes what the plan applied out of your files. Your later edits stay, and you can apply it again."),
    "Undo it",
    "undo",
  );
}

export function planButtons(actions, isUnseen) {
  const lands = { disabled: isUnseen };
  const primary = { class: "primary" };
  const all = {
    revise: button("Rebase…", rebase),
    branch: button("Branch…", makeBranch, lands),
    publish: button("Publish…", publish, lands),
    cancel: button("Cancel…", () => cancel()),
    undo: button("Undo…", undo),
    resume: button("Resume", () => act("resume"), primary),
    retry: button("Retry", () => act("retry"), primary),
    resolve: button("Rerun conflicts…", rerun, primary),
    apply: button("Apply", () => act("apply"), { ...(state.view.pulls.length === 0 && primary), ...lands }),
  };
  return Object.keys(all)
    .filter((action) => actions.includes(action))
    .map((action) => all[action]);
}
