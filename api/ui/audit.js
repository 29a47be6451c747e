import { get } from "./api.js";
import { h } from "./dom.js";
import { clock, labelsOf } from "./format.js";
import { badge, quiet, table, taskLink } from "./parts.js";

const tones = { accepted: "good", refused: "warn", denied: "bad" };

export function auditPage(query) {
  const task = query.get("task") ?? "";
  let acts;
  return {
    title: "Audit",
    view: () => acts && [
      h("h1", null, "Who did what", task && [" to ", taskLink(task)]),
      acts.length === 0 ? quiet("Nothing is on record.") : table(["When", "Who", "What", "Outcome", "Comment"], acts, (act) => [
        clock(act.time), act.by,
        [act.action, act.task && [" ", taskLink(act.task)], h("div", { class: "aside" }, labelsOf(act.details).join(" "))],
        [badge(act.outcome, tones[act.outcome]), h("div", { class: "aside" }, act.reason, act.unrecorded && ` (after ${act.unrecorded} denials that were not kept)`)], act.comment,
      ], (act) => `act-${act.id}`),
    ],
    async load() {
      ({ acts } = await get(`audit?${new URLSearchParams({ task })}`));
    },
  };
}
