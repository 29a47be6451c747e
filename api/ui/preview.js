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
  return lost > 0 && [
    planSection("foreseen", `This would ${plan.counts.forget ? "destroy or forget" : "destroy"} ${count(lost, "object")}`, { ...plan, text: plan.plan }),
    plan.would_hold && plan.would_hold.code !== task.hold?.reason.code && quiet(`The task would be held first: ${plan.would_hold.message}`),
  ];
}
