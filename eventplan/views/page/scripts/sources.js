// Where the page's values come from: the server, or the data inside a report. Neither folds events.

// `reached` hears null after each answer, and else why there was none.
/** @returns {Record<string, any>} */
export function serverSource(reached) {
  let token = new URLSearchParams(location.search).get("token");
  const part = encodeURIComponent;
  // A restarted server has a new token. The tab that is opened with it tells the others.
  const tabs = new BroadcastChannel("eventplan");
  let told = false;
  tabs.onmessage = ({ data }) => {
    token = data;
    history.replaceState(null, "", `?${new URLSearchParams({ token })}${location.hash}`);
  };

  /** @returns {never} */
  function lost(why) {
    reached(why);
    throw Object.assign(new Error(why), { offline: true });
  }

  const silent = () => lost("The server does not answer. This page carries on when `eventplan serve` runs again.");

  async function ask(path, query = {}, body = undefined) {
    const given = Object.entries(query).filter(([, value]) => value != null);
    const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}` },
      body: body && JSON.stringify(body),
    }).catch(silent);
    if (response.status === 401)
      lost("The server is back with a new token. Open the address that it printed, and this page carries on too.");
    // The server may go away between its headers and its body.
    const answer = await response
      .json()
      .catch(response.ok ? silent : () => ({ error: `The server failed (${response.status}).` }));
    if (!told) tabs.postMessage(token);
    told = true;
    reached(null);
    if (!response.ok) throw new Error(answer.hint ? `${answer.error}\nHint: ${answer.hint}` : answer.error);
    return answer;
  }

  const of = (id, what, query = {}) => ask(`/page/plans/${part(id)}/${what}`, query);
  return {
    list: () => ask("/page/list"),
    needs: () => ask("/page/needs"),
    pulse: (id) => of(id, "pulse"),
    progress: (id, at) => of(id, "progress", { at }),
    view: (id, at) => of(id, "view", { at }),
    subplan: (id, at, subplan) => of(id, "subplan", { at, subplan }),
    async changes(id, scope) {
      const listed = await of(id, "changes", scope);
      listed.files.forEach((file, n) => {
        file.load = () => of(id, "changes", { ...scope, at: listed.at, file: n });
      });
      return listed;
    },
    conflicts: (id, at, subplan) => of(id, "conflicts", { at, subplan }),
    text: (id, at, subplan, path) => of(id, "text", { at, subplan, path }),
    output: (id, query) => of(id, "output", query),
    search: (id, words) => of(id, "search", { words: words || null }),
    verify: (id) => ask(`/api/v1/plans/${part(id)}/verify`),
    act: (id, action, body) => ask(`/api/v1/plans/${part(id)}/${action}`, {}, body),
    campaign: (id, what) => ask(`/page/campaigns/${part(id)}/${what}`),
    actOnCampaign: (id, action, body) => ask(`/api/v1/campaigns/${part(id)}/${action}`, {}, body),
  };
}

const SHOWN_CHARS = 200_000;

/** @returns {Record<string, any>} */
export function reportSource(data) {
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
    const same =
      then && JSON.stringify([then.attempts, then.amendments]) === JSON.stringify([now.attempts, now.amendments]);
    return same ? final : { files: [], note: "This report keeps that only for the last event." };
  }

  return {
    unsearched: data.unsearched,
    needs: async () => [],
    progress: async (_id, at) => data.progress.filter(([time]) => time <= data.frames[at - 1].event.at),
    list: async () => [{ plan: status.id, name: status.name, state: status.state, words: status.words }],
    async view(_id, at) {
      if (!at || at >= last) return { ...data.view };
      const rows = new Map(
        data.frames
          .slice(0, at)
          .filter((frame) => frame.row)
          .map((frame) => [frame.row[0], frame.row]),
      );
      const then = { ...latest(at, (frame) => frame.status).status, version: at };
      return {
        ...data.view,
        status: then,
        rows: [...rows.values()],
        event: data.frames[at - 1].event,
        critical: [],
        revised: null,
        pulls: [],
      };
    },
    subplan: async (_id, at, name) => details(at, name),
    async changes(_id, scope) {
      const { files, note } = listed(scope);
      return { note, files: files.map((file) => ({ ...file, load: async () => data.lines[file.lines] })) };
    },
    conflicts: async (_id, at, name) => (at >= last && new Map(data.conflicts).get(name)) || [],
    async output(_id, { stored, subplan, attempt }) {
      // At an earlier event, the attempt had not ended.
      const ended = data.pieces.find((piece) => piece[1] === subplan && piece[2] === `attempt ${attempt}`);
      const { text, note } = data.outputs[stored ?? ended?.[3]] ?? { text: "" };
      return {
        text: text.slice(-SHOWN_CHARS),
        note: note ?? (text.length > SHOWN_CHARS ? "This is the end. A search reads all of it." : null),
      };
    },
    async search(_id, words) {
      const matches = [];
      for (const [title, subplan, show, stored] of data.pieces) {
        data.outputs[stored].text.split("\n").forEach((line, n) => {
          const found = line.toLowerCase().indexOf(words.toLowerCase());
          if (found >= 0)
            matches.push([
              title,
              subplan,
              show,
              n + 1,
              line.slice(Math.max(found - 80, 0), found + words.length + 200),
            ]);
        });
      }
      return matches.slice(0, 200);
    },
    verify: async () => data.verification,
  };
}
