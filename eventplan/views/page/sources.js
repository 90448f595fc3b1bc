"use strict";
// Where the page's values come from: the server, or the data inside a report. Neither folds events.

function serverSource() {
  const token = new URLSearchParams(location.search).get("token");
  const part = encodeURIComponent;

  async function ask(path, query = {}, body) {
    const given = Object.entries(query).filter(([, value]) => value != null);
    const response = await fetch(`${path}?${new URLSearchParams(given)}`, {
      method: body ? "POST" : "GET",
      headers: { Authorization: `Bearer ${token}` },
      body: body && JSON.stringify(body),
    });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.hint ? `${answer.error}\nHint: ${answer.hint}` : answer.error);
    return answer;
  }

  return {
    plans: () => ask("/api/v1/plans", { limit: 200 }),
    view: (id, at) => ask(`/page/${part(id)}/view`, { at }),
    diff: (id, at, subplan) => ask(`/page/${part(id)}/diff`, { at, subplan }),
    output: (id, query) => ask(`/page/${part(id)}/output`, query),
    verify: (id) => ask(`/api/v1/plans/${part(id)}/verify`),
    act: (id, action, body) => ask(`/api/v1/plans/${part(id)}/${action}`, {}, body),
    follow(id, after, changed) {
      const stream = new EventSource(`/api/v1/plans/${part(id)}/events?${new URLSearchParams({ token, after })}`);
      stream.onmessage = changed;
      return () => stream.close();
    },
  };
}

function reportSource(data) {
  const diffs = new Map(data.diffs);
  const nothing = { text: "" };
  const latest = (at, key) => data.frames.slice(0, at).findLast((frame) => frame[key])?.[key];

  function subplansAt(at) {
    const frames = data.frames.slice(0, at).filter((frame) => frame.subplan);
    return new Map(frames.map((frame) => [frame.subplan.name, frame.subplan]));
  }

  return {
    plans: async () => [data.view.status],
    async view(id, at) {
      if (!at || at >= data.view.last) return data.view;
      const status = { ...latest(at, "status"), version: at, subplans: [...subplansAt(at).values()] };
      return { ...data.view, status, event: data.frames[at - 1].event, critical: [] };
    },
    async diff(id, at, subplan) {
      if (!subplan) return at ? latest(at, "diff") ?? nothing : data.diff;
      const [then, now] = [at, undefined].map((version) => subplansAt(version).get(subplan));
      const same = then.cached || (then.attempt && then.attempts.at(-1).tree === now.attempts.at(-1)?.tree);
      return same ? diffs.get(subplan) : { text: "", note: "This report keeps only its last diff." };
    },
    output: async (id, query) => data.outputs[query.stored] ?? nothing,
    verify: async () => data.verification,
  };
}
