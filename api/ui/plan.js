// A plan, as a list of its changes.

import { h } from "./dom.js";
import { counts } from "./format.js";
import { badge, code, quiet, section } from "./parts.js";

// In the order of the harm that they can do.
const actions = new Map([
  ["delete", ["destroy", "bad"]], ["replace", ["replace", "bad"]], ["forget", ["forget", "warn"]], ["invoke", ["invoke", "warn"]],
  ["update", ["update", "warn"]], ["import", ["import", "busy"]], ["move", ["move", "busy"]], ["create", ["create", "good"]],
]);

// changeList is given the first changes, and the counts of all.
export function changeList(changes = [], all) {
  const order = [...actions.keys()];
  const sorted = changes.toSorted((a, b) => order.indexOf(a.action) - order.indexOf(b.action));
  const listed = changes.length + changes.filter((c) => c.action === "replace").length; // which counts as two
  return [
    sorted.length > 0 && h("ul", { class: "changes scroll", tabindex: 0 }, sorted.map((c) => h("li", null, badge(...(actions.get(c.action) ?? [c.action, "off"])), code(c.address)))),
    all.add + all.change + all.destroy > listed && quiet("There are more changes than this list has room for. Terraform's text has the rest."),
  ];
}

export function planSection(id, title, plan) {
  return section(id, `${title}: ${counts(plan.counts) || "only outputs change"}`,
    changeList(plan.changes, plan.counts),
    plan.text && h("details", { open: !plan.changes }, h("summary", null, "Terraform's text"), h("pre", { tabindex: 0 }, plan.text)));
}
