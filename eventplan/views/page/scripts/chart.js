// How many repositories or pieces were in each state, over time.

import { el, MARKS } from "page/elements";

const WIDTH = 1000;
const HEIGHT = 100;
// From the bottom up, so that what is done grows from the axis.
const STATES = [
  "merged",
  "closed",
  "replaced",
  "unchanged",
  "published",
  "open",
  "ready",
  "failed",
  "conflicted",
  "waiting",
  "queued",
];

const totalOf = (counts, states) => states.reduce((sum, state) => sum + (counts[state] ?? 0), 0);

// Each point is a time, and the counts from then on.
export function Chart({ points, noun }) {
  if (!points || points.length === 0) return null;
  const times = points.map(([at]) => Date.parse(at));
  const [, last] = points.at(-1);
  const states = STATES.filter((state) => points.some(([, counts]) => counts[state]));
  const most = Math.max(...points.map(([, counts]) => totalOf(counts, states)), 1);
  // The last twentieth is for how things stand now.
  const x = (n) => (0.95 * WIDTH * (times[n] - times[0])) / (times.at(-1) - times[0] || 1);

  function area(state, index) {
    const steps = points.map(
      ([, counts], n) => `H${x(n)} V${HEIGHT * (1 - totalOf(counts, states.slice(0, index + 1)) / most)}`,
    );
    return el("path", {
      key: state,
      class: `area ${state}`,
      d: `M0 ${HEIGHT} ${steps.join(" ")} H${WIDTH} V${HEIGHT} Z`,
    });
  }

  const now = states
    .filter((state) => last[state])
    .map((state) => `${last[state]} ${state}`)
    .join(", ");
  const when = (time) => el("span", {}, new Date(time).toLocaleString());
  return el(
    "section",
    { id: "progress" },
    el("h2", {}, `Progress of its ${noun}`),
    el(
      "div",
      { class: "card padded" },
      el(
        "div",
        { class: "chips legend" },
        states.map((state) =>
          el("span", { class: state }, el("span", { class: "swatch" }), `${MARKS[state]} ${last[state] ?? 0} ${state}`),
        ),
      ),
      el(
        "svg",
        {
          viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
          preserveAspectRatio: "none",
          role: "img",
          "aria-label": `Its ${noun} over time. Now: ${now}.`,
        },
        states.map(area).reverse(),
      ),
      el("div", { class: "times faint" }, when(times[0]), when(times.at(-1))),
    ),
  );
}
