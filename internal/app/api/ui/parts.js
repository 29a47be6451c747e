// What the pages have in common.

import { badge, h, span } from "./dom.js";

export const tones = { succeeded: "good", failed: "bad", interrupted: "warn", held: "warn", running: "busy" };

export const taskLink = (name) => `#/tasks/${encodeURIComponent(name)}`;

// condition sums a task up in a word. The lower its rank, the sooner it needs a person.
export function condition(task) {
  if (!task.enabled) return { rank: 6, word: "disabled", tone: "off" };
  if (task.hold) return { rank: 1, word: "held", tone: "warn" };
  if (task.status === "errored" || task.status === "critical" || task.phase === "retrying") return { rank: 0, word: "failing", tone: "bad" };
  if (task.error) return { rank: 2, word: "unknown", tone: "warn" };
  if (task.drift) return { rank: 3, word: "drifted", tone: "warn" };
  if (task.out_of_step_since || task.status === "unknown") return { rank: 4, word: "catching up", tone: "busy" };
  return { rank: 5, word: "in step", tone: "good" };
}

export const conditionBadge = (task) => badge(condition(task).word, condition(task).tone);

export function counts(c) {
  const others = ["forget", "import", "move", "invoke"].filter((action) => c[action]).map((action) => `, ${c[action]} to ${action}`).join("");
  return c.add + c.change + c.destroy || others ? `+${c.add} ~${c.change} −${c.destroy}${others}` : "no changes";
}

export const seconds = (run) => ((run.end_time ? Date.parse(run.end_time) : Date.now()) - Date.parse(run.start_time)) / 1000;

export const took = (run) => (seconds(run) < 60 ? `${seconds(run).toFixed(1)} s` : span(seconds(run)));

export function diagnosis(error, tone = "bad") {
  return h("div", { class: `notice ${tone}` },
    h("p", null, h("code", null, error.code), " ", h("strong", null, error.message)),
    error.evidence && h("ul", null, error.evidence.map((line) => h("li", null, line))),
    error.advice && h("p", { class: "advice" }, error.advice));
}
