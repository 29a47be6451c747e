// What a button would destroy, shown before it does.

import { Refusal, send, taskPath } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { notice, quiet } from "./parts.js";
import { planSection } from "./plan.js";

// destruction plans a task's next run, as if any answer to its hold were given. It gives nothing if that destroys nothing.
export async function destruction(task, answer = {}) {
  const { inspect: plan, error } = await send("POST", `${taskPath(task.task_name)}/preview`, answer).catch((error) => ({ error }));
  if (error) {
    return notice("unplanned", "bad", h("p", null, h("strong", null, "It is not known what this would destroy"), ", since the plan failed: ",
      error instanceof Refusal ? error.message : "no answer came"));
  }
  const lost = plan.counts.destroy + (plan.counts.forget ?? 0);
  const isApproved = task.approval || task.approved_removal || answer.hold && plan.would_hold?.code === task.hold.reason.code;
  return lost > 0 && [
    planSection("foreseen", `This would ${plan.counts.forget ? "destroy or forget" : "destroy"} ${count(lost, "object")}`, { ...plan, text: plan.plan }),
    plan.would_hold && !isApproved && quiet(`The task would be held first: ${plan.would_hold.message}`),
  ];
}

// A browser has six connections to a host, and the page needs some.
const atOnce = 3;

export async function inTurns(items, work) {
  const waiting = items.values();
  await Promise.all(Array.from({ length: atOnce }, async () => {
    for (const item of waiting) await work(item);
  }));
}

// survey returns a function that puts into an element what show gives for each task, as it comes. It stops once the element is gone.
export const survey = (tasks, show) => async (into) => {
  const places = new Map(tasks.map((task) => [task, h("div")])), progress = h("p", { id: "progress", class: "quiet" });
  let done = 0;
  const tell = () => progress.replaceChildren(`Looked at ${done} of ${count(tasks.length, "task")}…`);
  into.append(...places.values(), progress);
  tell();
  await inTurns(tasks, async (task) => {
    const harm = into.isConnected && await show(task);
    if (harm) places.get(task).append(h("section", null, h("h2", null, task.task_name), harm));
    done++;
    tell();
  });
  progress.replaceChildren(into.querySelector("section") ? "" : "No task's next run would destroy anything.");
};
