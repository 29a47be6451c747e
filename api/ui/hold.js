// A hold, and the decision on it.

import { button, despite, once, overrideOf } from "./actions.js";
import { send, taskPath } from "./api.js";
import { h } from "./dom.js";
import { clock, count } from "./format.js";
import { awaitRun } from "./outcome.js";
import { diagnosis, link, notice, quiet, runHref } from "./parts.js";
import { planSection } from "./plan.js";
import { destruction } from "./preview.js";

// holdView returns a function that draws a task's hold. Its buttons answer only the hold that
// was first drawn: when another takes its place, even after a gap, the reader has to ask for that.
export function holdView(app) {
  let read;
  return (task) => {
    const { hold } = task;
    if (!hold) return null;
    read ??= hold.id;
    if (task.current_run) return inProgress(app, task);
    if (hold.id === read) return details(app, task);
    const review = () => {
      read = hold.id;
      app.redraw();
    };
    return notice("changed", "warn",
      h("p", null, h("strong", null, hold.plan ? "The plan has changed" : "The hold has changed"), " since this page showed it. It needs a fresh decision."),
      h("p", null, h("button", { id: "review", onclick: once(review) }, "Show it as it is now")));
  };
}

function inProgress(app, task) {
  return notice("in-progress", "busy",
    h("p", null, "The task was held, and ", link(runHref(task.task_name, task.current_run), "a run is in progress"), "."),
    task.approval && withdrawal(app, task));
}

function details(app, task) {
  const { hold } = task, isOpen = task.approval?.hold !== hold.id && task.enabled && !task.unanswered && task.gate?.code !== "awaits_dependency";
  return h("div", { id: `hold-${hold.id}` },
    hold.rejected_by
      ? notice("rejected", "off", h("p", null, h("strong", null, `Rejected by ${hold.rejected_by}.`), " Nothing is applied until Consul's data gives another plan."),
        h("p", null, `It was held because ${hold.reason.message}.`))
      : diagnosis("hold-reason", hold.reason, { tone: "warn", buttons: isOpen && app.mayOperate ? buttonsByCommand(task.task_name) : null }),
    hold.plan && planSection("held-plan", `${hold.rejected_by ? "Rejected" : "Held"} plan ${hold.plan.id}`, hold.plan),
    (hold.next ?? []).map((next) => quiet(`After that, it is held for ${next.code}: ${next.message}`)),
    task.approval && withdrawal(app, task),
    isOpen && choices(app, task));
}

const restoreLabel = "Restore Lockstep's copy", freshLabel = "Go on with the backend's state";

const buttonsByCommand = (name) => new Map([
  [`lockstep task approve ${name}`, "Approve"], [`lockstep task approve -override ${name}`, "Approve"], [`lockstep task reject ${name}`, "Reject"],
  [`lockstep task approve -state restore ${name}`, restoreLabel], [`lockstep task approve -state fresh ${name}`, freshLabel], ["-state fresh", freshLabel],
]);

const answer = (hold, state) => ({ hold: hold.id, plan: hold.plan?.id, state, comment: document.getElementById("comment")?.value });

function rejection(app, task, id, label, done, hold = task.hold) {
  const request = () => send("POST", `${taskPath(task.task_name)}/reject`, answer(hold)).then(() => [done, "good"]);
  return button(app, { id, label, subject: task.task_name, request });
}

function withdrawal(app, task) {
  const { by, code, hold } = task.approval;
  const isEarlier = hold !== task.hold.id;
  return h("p", { id: "approval", class: "actions" }, `${isEarlier ? `The earlier hold, ${code}, was approved` : "Approved"} by ${by}, and not carried out yet.`,
    rejection(app, task, "withdraw", "Withdraw", "The approval is withdrawn.", isEarlier ? { id: hold } : task.hold));
}

// removal draws what is left of an approved one that takes several runs.
export function removal(app, task) {
  const left = task.approved_removal;
  return left && notice("removal", "warn", h("p", { class: "actions" },
    h("span", null, `${left.by} has approved the removal of ${count(left.keys.length, "instance")}. It may destroy ${count(left.destroys, "more object")}, until `, clock(left.expires), "."),
    !task.hold && rejection(app, task, "withdraw-removal", "Withdraw", "The approval is withdrawn.", {})));
}

function choices(app, task) {
  if (!app.mayOperate) return quiet("A decision needs the role operate.");
  const { hold } = task;
  const approval = (id, label, state, warning) => button(app, {
    id, label, subject: task.task_name, primary: state !== "fresh" && !hold.rejected_by,
    question: [hold.rejected_by && `${hold.rejected_by} has rejected this plan.`, despite(task), warning].filter(Boolean).join(" "),
    preview: hold.plan ? null : () => destruction(task, { hold: hold.id, state }),
    request: () => awaitRun(task.task_name, "approve", overrideOf(task), answer(hold, state)),
  });
  return h("p", { id: "choices", class: "actions" },
    h("input", { id: "comment", placeholder: "Comment, for the audit", "aria-label": "Comment, for the audit" }),
    hold.reason.code === "state_conflict"
      ? [!hold.reason.no_copy && approval("restore", restoreLabel, "restore"),
        approval("fresh", freshLabel, "fresh", "Whatever the backend's state lacks will be created again.")]
      : [approval("approve", hold.rejected_by ? "Approve after all" : "Approve"),
        hold.plan && !hold.rejected_by && rejection(app, task, "reject", "Reject", "The plan is rejected.")]);
}
