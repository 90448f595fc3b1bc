// A campaign: its repositories by state, its equal changes together, and publishing some of them.

// `selected` holds each chosen repository's version from when it was chosen.
const campaign = { id: null, status: null, versions: {}, groups: null, grouped: null, state: null, selected: new Map() };
const isReady = (name) => campaign.byName.get(name)?.state === "ready";

function select(names, chosen) {
  for (const name of names.filter(isReady)) chosen ? campaign.selected.set(name, campaign.versions[name]) : campaign.selected.delete(name);
  for (const box of $("repositories").querySelectorAll("input")) box.checked = campaign.selected.has(box.dataset.focus);
  drawCampaign();
}

function publishSelection() {
  const { id, selected } = campaign;
  ask(`Publish ${count(selected.size, "repository", "repositories")}`,
    [faint(`This pushes a branch and opens a pull request in: ${shorten([...selected.keys()].join(", "), 600)}`), tick("As drafts", "draft")], "Publish",
    (given) => source.publish(id, { ...given, repo: [...selected.keys()], versions: Object.fromEntries(selected) })
      .then(() => select([...selected.keys()], false)).then(() => selected.clear()).finally(refresh));
}

function repositoryLink(name) {
  const plan = campaign.byName.get(name)?.plan_id;
  return plan ? link({ plan }, name) : name;
}

function someRepositories(names) {
  const all = () => rest.replaceWith(el("span", {}, ", ", joined(names.slice(8).map(repositoryLink))));
  const rest = el("span", {}, " ", button(`and ${names.length - 8} more`, all, { class: "quiet" }));
  return faint(joined(names.slice(0, 8).map(repositoryLink)), names.length > 8 && rest);
}

function drawRepository({ name, state, url, error, note: remark }) {
  const attributes = { type: "checkbox", "aria-label": `Select ${name}`, "data-focus": name, disabled: state !== "ready" && "", checked: campaign.selected.has(name) && "" };
  return el("div", { class: "repository" }, el("input", { ...attributes, onchange: (event) => select([name], event.target.checked) }),
    el("span", {}, repositoryLink(name)), el("span", {}, pill(state, state)),
    el("span", { class: "faint", title: error ?? remark }, url && outsideLink(url, "pull request"), " ", (error ?? remark ?? "").split("\n")[0]));
}

function drawGroup({ repositories, plan }, index) {
  const files = el("div", {});
  const load = async () => files.append(...paged((await source.changes(plan, {})).files, (file) => drawFile(file, { nameOf: (name) => link({ plan, subplan: name }, name) })));
  return el("div", { class: "group" },
    el("div", { class: "heading" }, el("h3", {}, `Change ${index + 1}, in ${count(repositories.length, "repository", "repositories")}`),
      repositories.some(isReady) && button("Select these", () => select(repositories, true), { "aria-label": `Select these, of change ${index + 1}` })),
    someRepositories(repositories), whenReached(files, () => load().catch(complain)));
}

function drawCampaign() {
  const { status, selected, groups, state } = campaign;
  const words = $("repo-filter").value.toLowerCase();
  const shown = status.repositories.filter((one) => (!state || one.state === state) && one.name.toLowerCase().includes(words))
    .sort((a, b) => urgency(a.state) - urgency(b.state));
  const ready = shown.map((one) => one.name).filter(isReady);
  document.title = `${status.name} · eventplan`;
  show("campaign-name", status.name, () => status.name);
  $("campaign-about").textContent = `${status.id} · ${count(status.repositories.length, "repository", "repositories")}`
    + (spending(status.cost, status.tokens) && ` · ${spending(status.cost, status.tokens)}`)
    + (status.skipped.length > 0 ? ` · ${status.skipped.length} skipped` : "") + (status.live ? " · running" : "");
  show("campaign-actions", [selected.size, ready, status.live], () => [
    selected.size > 0 && button("Select none", () => { selected.clear(); select([], false); }),
    ready.length > 0 && button(`Select ${ready.length} ready`, () => select(ready, true)),
    button(`Publish ${selected.size} selected…`, publishSelection, { class: "primary", disabled: (status.live || selected.size === 0) && "" }),
  ]);
  show("campaign-failures", status.failures, () => status.failures.length > 0 && [el("h2", {}, "What went wrong"),
    el("div", { class: "card padded" }, paged(status.failures, ({ cause, repositories }) => item("failed", cause, someRepositories(repositories))))]);
  show("repo-states", [status.counts, state], () => stateChips(status.repositories.map((one) => one.state), state, (chosen) => { campaign.state = chosen; drawCampaign(); }));
  show("repositories", shown, () => (shown.length > 0 ? paged(shown, drawRepository) : note("No repository matches.")));
  show("groups", [groups, campaign.grouped], () => [el("h2", {}, "Changes, with the equal ones together"),
    groups?.length > 0 ? paged(groups, drawGroup, 10) : note(groups ? "No changes." : status.live ? "They show when the campaign stops running." : "Comparing…")]);
}

async function loadCampaign(id) {
  const { status, versions } = await source.campaign(id, "view");
  if (campaign.id !== status.id) Object.assign(campaign, { id: status.id, groups: null, grouped: null, state: null, selected: new Map() });
  Object.assign(campaign, { status, versions, byName: new Map(status.repositories.map((one) => [one.name, one])) });
  // One that has changed since it was chosen has to be looked at again.
  for (const [name, version] of $("dialog").open ? [] : campaign.selected) if (versions[name] !== version) campaign.selected.delete(name);
  showScreen("campaign");
  drawCampaign();
  select([], false);
  const key = JSON.stringify(versions);
  if (status.live || campaign.grouped === key) return;
  Object.assign(campaign, { groups: await source.campaign(id, "changes"), grouped: key });
  drawCampaign();
}
