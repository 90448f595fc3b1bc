// Links to the subplans of the plan that is shown.

import { link } from "page/elements";
import { place, state } from "page/state";

export const toSubplan = (subplan) => ({ ...place(), subplan, rival: null, since: null, show: null });
export const subplanLink = (name) => link(toSubplan(name), name);

// A message, with a link wherever it names a subplan.
export function linked(text) {
  const names = state.view.subplans.map((sub) => sub.name).filter((name) => text.includes(name));
  if (names.length === 0) return [text];
  const any = names
    .sort((a, b) => b.length - a.length)
    .map((name) => name.replace(/[^\w\s]/g, "\\$&"))
    .join("|");
  const parts = text.split(new RegExp(`(?<=: |, |"|subplan |because )(${any})(?=[,":]|$| and | failed| was )`));
  return parts.map((part, n) => (n % 2 ? subplanLink(part) : part));
}
