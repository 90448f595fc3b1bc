"use strict";
// Where the page's values come from: the server, or the data inside a report. Neither folds events.

// `reached` hears null after each answer, and else why there was none.
function serverSource(reached) {
  let token = new URLSearchParams(location.search).get("token");
  const part = encodeURIComponent;
  // A restarted server has a new token. The tab that is opened with it tells the others.
  const tabs = new BroadcastChannel("eventplan");
  let told = false;
  tabs.onmessage = ({ data }) => {
    token = data;
    history.replaceState(null, "", `?${new URLSearchParams({ token })}${location.hash}`);
  };

  function lost(why) {
    reached(why);
    throw Object.assign(new Error(why), { offline: true });
  }

  const silent = () => lost("The server does not answer. This page carries on when `eventplan serve` runs again.");

  async function ask(path, query = {}, body) {
    const given = Object.entries(query).filter(([, value]) => value != null);
    const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}` },
      body: body && JSON.stringify(body),
    }).catch(silent);
    if (response.status === 401) lost("The server is back with a new token. Open the address that it printed, and this page carries on too.");
    // The server may go away between its headers and its body.
    const answer = await response.json().catch(response.ok ? silent : () => ({ error: `The server failed (${response.status}).` }));
    if (!told) tabs.postMessage(token);
    told = true;
    reached(null);
    if (!response.ok) throw new Error(answer.hint ? `${answer.error}\nHint: ${answer.hint}` : answer.error);
    return answer;
  }

  const of = (id, what, query) => ask(`/page/plans/${part(id)}/${what}`, query);
  return {
    list: () => ask("/page/list"),
    view: (id, at) => of(id, "view", { at }),
    subplan: (id, at, subplan) => of(id, "subplan", { at, subplan }),
    async changes(id, scope) {
      const listed = await of(id, "changes", scope);
      listed.files.forEach((file, n) => { file.load = () => of(id, "changes", { ...scope, at: listed.at, file: n }); });
      return listed;
    },
    conflicts: (id, at, subplan) => of(id, "conflicts", { at, subplan }),
    text: (id, at, subplan, path) => of(id, "text", { at, subplan, path }),
    output: (id, query) => of(id, "output", query),
    search: (id, words) => of(id, "search", { words: words || null }),
    verify: (id) => ask(`/api/v1/plans/${part(id)}/verify`),
    act: (id, action, body) => ask(`/api/v1/plans/${part(id)}/${action}`, {}, body),
    campaign: (id, what) => ask(`/page/campaigns/${part(id)}/${what}`),
    publish: (id, body) => ask(`/api/v1/campaigns/${part(id)}/publish`, {}, body),
    follow(id, after, changed) {
      const stream = new EventSource(`/api/v1/plans/${part(id)}/events?${new URLSearchParams({ token, after })}`);
      stream.onmessage = changed;
      return () => stream.close();
    },
  };
}

function reportSource(data) {
  const { status, last } = data.view;
  const scopes = new Map(data.scopes.map(([key, listed]) => [JSON.stringify(key), listed]));
  const latest = (at, wanted) => data.frames.slice(0, at ?? last).findLast(wanted);
  const details = (at, name) => latest(at, (frame) => frame.details?.name === name).details;

  function listed({ at, subplan, rival, since }) {
    const final = scopes.get(JSON.stringify([subplan ?? null, rival ?? null, Boolean(since)]));
    if (!final) return { files: [], note: status.collected ? "gc has freed this plan's files." : null };
    if (at >= last) return final;
    if (!subplan && !since) return latest(at, (frame) => frame.changes)?.changes ?? { files: [] };
    const [then, now] = [at, last].map((version) => subplan && details(version, subplan));
    const same = then && JSON.stringify([then.attempts, then.amendments]) === JSON.stringify([now.attempts, now.amendments]);
    return same ? final : { files: [], note: "This report keeps that only for the last event." };
  }

  return {
    list: async () => [{ plan: status.id, name: status.name, state: status.state, words: status.words }],
    async view(id, at) {
      if (!at || at >= last) return data.view;
      const rows = new Map(data.frames.slice(0, at).filter((frame) => frame.row).map((frame) => [frame.row[0], frame.row]));
      const then = { ...latest(at, (frame) => frame.status).status, version: at };
      return { ...data.view, status: then, rows: [...rows.values()], event: data.frames[at - 1].event, critical: [], revised: null };
    },
    subplan: async (id, at, name) => details(at, name),
    async changes(id, scope) {
      const { files, note } = listed(scope);
      return { note, files: files.map((file) => ({ ...file, load: async () => data.lines[file.lines] })) };
    },
    conflicts: async (id, at, name) => (at >= last && new Map(data.conflicts).get(name)) || [],
    output: async (id, query) => data.outputs[query.stored] ?? { text: "" },
    search: async (id, words) => data.pieces.flatMap(([title, subplan, stored]) => data.outputs[stored].text.split("\n")
      .map((text, n) => [title, subplan, n + 1, text]).filter((match) => match[3].toLowerCase().includes(words.toLowerCase()))).slice(0, 200),
    verify: async () => data.verification,
  };
}
