// Prints a plan with one subplan for each dependency that has a later version.
import { spawnSync } from "node:child_process";

// It exits with 1 when it finds any.
const outdated = JSON.parse(spawnSync("npm", ["outdated", "--json"], { encoding: "utf8" }).stdout);
if (outdated.error) {
  throw new Error(outdated.error.summary);
}
for (const [name, { current, latest }] of Object.entries(outdated)) {
  if (latest && current !== latest) {
    const command = ["npm", "install", "--package-lock-only", "--no-audit", "--no-fund", `${name}@${latest}`];
    console.log(`[subplans.${name.replace(/^@/, "").replace(/[^\w-]/g, "-")}]`);
    console.log(`run = ${JSON.stringify(command)}`);
    console.log(`message = ${JSON.stringify(`Bump ${name} from ${current} to ${latest}`)}`);
  }
}
