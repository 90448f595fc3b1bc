// What the user can do, and the dialogs that ask how. Each request names the version that was on the screen.

// The plan whose next result the user has asked for, and so need not be warned of.
let awaited = null;

// Binds the plan and its version now, since a dialog may stay open while they change.
function acting() {
  const { id, version: seen, tree, passed } = view.status;
  return async (action, body = {}) => {
    // A failed amendment is logged but leaves the result as it was, so its dialog may try again.
    const same = action === "amend" && passed && view.status.passed && view.status.id === id && view.status.tree === tree;
    const version = same ? view.status.version : seen;
    document.body.classList.add("busy");
    try {
      const answer = await source.act(id, action, { ...body, version });
      if (["drop", "amend", "rebase", "resolve", "retry", "resume"].includes(action)) awaited = id;
      return answer;
    } finally {
      document.body.classList.remove("busy");
      refresh();
      refreshList();
    }
  };
}

function act(action, body) {
  complain(null);
  acting()(action, body).catch(complain);
}

const field = (label, name, more = {}) => el("label", { class: "field" }, label, el(more.rows ? "textarea" : "input", { name, spellcheck: "false", ...more }));
const tick = (label, name) => el("label", {}, el("input", { type: "checkbox", name }), label);

// `submit` gets the fields that were filled in. A refusal is shown in the dialog, so nothing typed is lost.
function ask(title, body, label, submit) {
  const problem = el("p", { role: "alert", class: "problem", hidden: "" });
  const confirm = el("button", { class: "primary" }, label);
  async function onsubmit(event) {
    event.preventDefault();
    const given = [...event.target.elements].filter((one) => one.name).map((one) => [one.name, one.type === "checkbox" ? one.checked : one.value]);
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(given.filter(([, value]) => value)));
      $("dialog").close();
    } catch (error) {
      Object.assign(problem, { hidden: false, textContent: visible(error.message) });
    }
    confirm.disabled = false;
  }
  complain(null);
  $("dialog").replaceChildren(el("form", { onsubmit }, el("h2", { id: "dialog-title" }, title), body, problem,
    el("div", { class: "actions" }, button("Close", () => $("dialog").close()), confirm)));
  $("dialog").showModal();
}

function askThen(title, body, label, action, fixed = {}) {
  const send = acting();
  ask(title, body, label, (given) => send(action, { ...fixed, ...given }));
}

// A text box gives its lines back with bare line feeds, so a file's own endings are put back. The text is never read from the form.
function askToEdit(title, help, files, label, action, subplan) {
  const send = acting();
  const boxes = files.map(([path, text]) => field(path, null, { rows: files.length > 1 ? 12 : 22, wrap: "off", value: text }));
  const edited = () => files.map(([path, text], n) => [path, boxes[n].lastChild.value.replaceAll("\n", text.includes("\r\n") ? "\r\n" : "\n")]);
  ask(title, [faint(help), boxes], label, () => send(action, { subplan, files: Object.fromEntries(edited()) }));
}

async function editFile({ path, subplans }) {
  const name = subplans.at(-1);
  const text = await source.text(view.status.id, view.status.version, name, path).catch(complain);
  const help = `This is the file as ${name} left it. Your edit becomes part of that subplan, and the result is merged and checked again.`;
  if (text != null) askToEdit(`Amend ${name}`, help, [[path, text]], "Save", "amend", name);
}

const editConflicts = (name, files) => askToEdit(`Resolve the conflict of ${name}`,
  `Between the markers stand what has merged (ours), the base, and ${name} (theirs). Leave what you want, and no marker.`, files, "Resolve", "resolve", name);

const takeRival = (sub, take) => act("amend", { subplan: sub.name, take });

function subplanButtons(sub) {
  const may = (action) => view.actions.includes(action);
  const subplan = sub.name;
  const again = () => tick("Run the subplans that depend on it again", "rerun");
  const amend = () => askThen(`Amend ${subplan}`, [
    faint("This runs on the subplan's result, which is then merged and checked again. To edit a file yourself, use Edit in Changes."),
    field("A command", "command", { required: !sub.has_agent && "" }), sub.has_agent && field("Or a prompt for its agent", "prompt", { rows: 4 }), again(),
  ], "Amend", "amend", { subplan });
  const drop = () => askThen(`Drop ${subplan}`, faint("Its changes are left out, with those of every subplan that needs it. The rest is merged and checked again. You can restore it."), "Drop", "drop", { subplan });
  return [
    may("cancel") && ["queued", "processing"].includes(sub.state) && button("Cancel subplan", () => act("cancel", { subplan })),
    may("retry") && ["errored", "cancelled"].includes(sub.state) && button("Retry subplan", () => act("retry", { subplan })),
    may("revise") && (sub.state === "dropped" ? button("Restore", () => act("drop", { subplan, restore: true })) : [sub.has_result && button("Amend…", amend), button("Drop…", drop)]),
  ].flat();
}

function makeBranch() {
  const earlier = view.status.deliveries.findLast((one) => one.kind === "branch")?.branch;
  askThen("Make a branch", [
    faint("The result becomes commits on a branch. Your files stay as they are."), field("Branch", "branch", { required: "", value: earlier ?? "" }),
    tick("One commit for everything", "squash"), tick("Sign off", "signoff"), earlier && tick("Update the branch that this plan made", "update"),
  ], "Make the branch", "apply");
}

const publish = () => askThen("Publish", [
  faint("This pushes the result, and opens or updates its pull request."),
  field("Branch, if not the plan's own", "branch"), field("Remote, if not the usual one", "remote"), tick("As a draft", "draft"),
], "Publish", "publish");

const rebase = () => askThen("Rebase", [
  faint("The result is carried onto a new base, and checked again."),
  field("Onto a git revision, if not your files as they are now", "onto"), tick("Run every subplan again", "rerun"),
], "Rebase", "rebase");

function planButtons(actions, unseen) {
  const lands = { disabled: unseen && "" };
  const all = {
    revise: () => button("Rebase…", rebase),
    branch: () => button("Branch…", makeBranch, lands),
    publish: () => button("Publish…", publish, lands),
    cancel: () => button("Cancel", () => act("cancel")),
    undo: () => button("Undo", () => act("undo")),
    resume: () => button("Resume", () => act("resume"), { class: "primary" }),
    retry: () => button("Retry", () => act("retry"), { class: "primary" }),
    resolve: () => button("Rerun conflicts", () => act("resolve", { rerun: true }), { class: "primary" }),
    apply: () => button("Apply", () => act("apply"), { class: "primary", ...lands }),
  };
  return Object.keys(all).filter((action) => actions.includes(action)).map((action) => all[action]());
}
