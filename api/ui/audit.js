// The audit. The address has the filters and the page, so Back and a shared link both work.

import { get } from "./api.js";
import { h, submitted } from "./dom.js";
import { clock, count, labelsOf } from "./format.js";
import { badge, link, quiet, table, taskLink } from "./parts.js";

const tones = { accepted: "good", refused: "warn", denied: "bad" };
const filters = { task: "Task", action: "Action, as in pause", by: "Person or token" };
// Anybody can cause a denial, so those are kept apart.
const tabs = [["", "All acts"], ["accepted", "Accepted"], ["refused", "Refused"], ["denied", "Denials"]];

export function auditPage(query) {
  const { task, before, outcome = "" } = Object.fromEntries(query);
  const href = (changes) => `#/audit?${new URLSearchParams(Object.entries({ ...Object.fromEntries(query), before: "", ...changes }).filter(([, value]) => value))}`;
  const search = (fields) => location.assign(href(Object.fromEntries(Object.entries(fields).map(([name, text]) => [name, text.trim()]))));
  let acts, next;
  return {
    title: "Audit",
    view: () => [
      h("h1", null, "Who did what", task && [" to ", taskLink(task)]),
      h("form", { id: "audit-filters", role: "search", class: "actions", onsubmit: submitted(search) },
        Object.entries(filters).map(([name, label]) => h("input", { id: `audit-${name}`, name, type: "search", value: query.get(name), placeholder: label, "aria-label": label })),
        h("button", { id: "audit-search" }, "Search")),
      h("nav", { class: "tabs", "aria-label": "Outcome" }, tabs.map(([value, label]) =>
        h("a", { id: `outcome-${value || "any"}`, href: href({ outcome: value }), "aria-current": value === outcome && "page" }, label))),
      acts && (acts.length ? table(["When", "Who", "What", "Outcome", "Comment"], acts, cells, (act) => `act-${act.id}`) : quiet(query.size ? "Nothing on record matches." : "Nothing is on record.")),
      h("nav", { id: "pages", class: "tabs", "aria-label": "Pages" }, before && link(href({}), "Newest"), next && h("a", { id: "older", href: href({ before: next }) }, "Older")),
    ],
    async load() {
      const asked = new URLSearchParams(query);
      if (!outcome) ["accepted", "refused"].forEach((value) => asked.append("outcome", value));
      ({ acts, next } = await get(`audit?${asked}`));
    },
  };
}

const cells = (act) => [
  clock(act.time), act.by,
  [act.action, act.task && [" ", taskLink(act.task)], act.tasks && ` ${count(act.tasks.length, "task")}`, h("div", { class: "aside" }, labelsOf(act.details).join(" "))],
  [badge(act.outcome, tones[act.outcome]), h("div", { class: "aside" }, act.reason, act.unrecorded && ` (after ${act.unrecorded} denials that were not kept)`)], act.comment,
];
