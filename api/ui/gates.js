// The freezes and pauses that are on.

import { act, button } from "./actions.js";
import { send } from "./api.js";
import { h, submitted } from "./dom.js";
import { clock, count, labelsOf } from "./format.js";
import { gateText, notice } from "./parts.js";

const labelQuery = (pause) => new URLSearchParams(pause.labels ? labelsOf(pause.labels).map((label) => ["label", label]) : { unlabelled: true });

export function pauses(app) {
  return app.overall.pauses?.map((pause) => notice(`pause-${labelQuery(pause)}`, "warn", h("p", { class: "actions" },
    h("span", null,
      h("strong", null, pause.labels ? `Tasks with ${labelsOf(pause.labels).join(", ")} are paused` : "All tasks are paused"),
      ` by ${pause.by}`, pause.until && [" until ", clock(pause.until)], `: ${pause.reason}`),
    button(app, {
      id: `resume-${labelQuery(pause)}`, label: "Resume", subject: "Pause", question: "Whatever has changed meanwhile will be applied.",
      request: () => send("DELETE", `pause?${labelQuery(pause)}`).then(() => ["It has ended.", "good"]),
    }))));
}

export function freezes(tasks) {
  const frozen = Map.groupBy(tasks.filter((task) => task.gate?.code === "frozen"), (task) => task.gate.reason);
  return [...frozen.values()].map((some, i) => notice(`freeze-${i}`, "warn", h("p", null, h("strong", null, count(some.length, "task"), ": "), gateText(some[0].gate))));
}

export function pauseForm(app) {
  const pause = ({ reason, length, label }) => act(app, "pause", "Pause", async () => {
    const [name, ...value] = label.trim().split("=");
    const { paused = [] } = await send("POST", "pause", { reason, for: length.trim(), labels: name ? { [name]: value.join("=") } : undefined });
    return [`It covers ${count(paused.length, "task")}.`, paused.length ? "good" : "warn"];
  });
  const field = (name, placeholder, more) => h("input", { id: `pause-${name}`, name, placeholder, "aria-label": placeholder, ...more });
  return app.mayOperate && h("details", { id: "pausing" }, h("summary", null, "Pause tasks"),
    h("form", { class: "actions", onsubmit: submitted(pause) },
      field("reason", "Reason", { required: true }), field("length", "For, as in 2h (optional)"), field("label", "Only team=edge (optional)", { pattern: ".+=.*" }),
      h("button", null, "Pause")));
}
