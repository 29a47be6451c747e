// One action on all the tasks that are listed: what it covers, one question, and each task's outcome.

import { button, outcomeOfError, overridable } from "./actions.js";
import { getTask, send, taskPath } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { pauseButton } from "./gates.js";
import { awaitRun } from "./outcome.js";
import { badge, quiet, section, table, taskLink } from "./parts.js";
import { planSection } from "./plan.js";
import { destruction, inTurns, survey } from "./preview.js";

const post = (task, verb, body, done) => send("POST", `${taskPath(task.task_name)}/${verb}`, body).then(() => [done, "good"]);
const enable = (task, enabled) => send("PATCH", taskPath(task.task_name), { enabled }).then(() => [enabled ? "It is enabled." : "It is disabled.", "good"]);
const isFree = (task) => task.enabled && !task.unanswered && !overridable(task) && task.gate?.code !== "awaits_dependency";
const isOpen = (task) => task.hold && !task.current_run && !task.hold.rejected_by && task.approval?.hold !== task.hold.id;
const answerTo = ({ hold }) => ({ hold: hold.id, plan: hold.plan?.id });

// An override and the choice of a state are for one task at a time, on its own page.
const verbs = [
  { label: "Run", takes: isFree, shows: destruction, request: (task) => awaitRun(task.task_name, "run", "override=false") },
  {
    label: "Approve", takes: (task) => isFree(task) && isOpen(task) && task.hold.reason.code !== "state_conflict",
    shows: heldPlan, request: (task) => awaitRun(task.task_name, "approve", "override=false", answerTo(task)),
  },
  { label: "Reject", takes: (task) => isOpen(task) && task.hold.plan, shows: heldPlan, request: (task) => post(task, "reject", answerTo(task), "The plan is rejected.") },
  {
    label: "Withdraw", takes: (task) => (task.hold ? task.approval : task.approved_removal),
    request: (task) => post(task, "reject", task.hold ? { hold: task.approval.hold } : {}, "The approval is withdrawn."),
  },
  { label: "Cancel", takes: (task) => task.current_run, request: (task) => post(task, `cancel?run_id=${task.current_run}`, {}, "The run has been told to stop.") },
  { label: "Disable", takes: (task) => task.enabled, request: (task) => enable(task, false) },
  { label: "Enable", takes: (task) => !task.enabled, shows: destruction, request: (task) => enable(task, true) },
];

// heldPlan shows the very hold that is answered. If another has taken its place, the daemon refuses the answer.
async function heldPlan(task) {
  const { hold } = await getTask(task.task_name).catch(() => ({}));
  if (hold?.id !== task.hold.id) {
    task.hold = { id: "unseen" };
    return quiet("Its hold has changed or can't be read, so it is not answered.");
  }
  return [h("p", null, hold.reason.message), hold.plan ? planSection(null, `Plan ${hold.plan.id}`, hold.plan) : await destruction(task, { hold: hold.id })];
}

// manyView returns a function that draws the buttons for the tasks that a search has found, and the outcomes of the last that was pressed.
export function manyView(app) {
  let last;

  async function carryOut(verb, tasks) {
    const outcomes = new Map(tasks.map((task) => [task.task_name, ["Waiting…", "busy"]]));
    last = { label: verb.label, outcomes };
    await inTurns(tasks, async (task) => {
      outcomes.set(task.task_name, await verb.request(task).catch(outcomeOfError));
      app.redraw();
    });
    const wrong = [...outcomes.values()].filter(([, tone]) => tone !== "good").length;
    return wrong ? [`It has not worked for ${wrong} of them.`, "bad"] : ["It is done for all.", "good"];
  }

  function verbButton(verb, shown) {
    const tasks = shown.filter(verb.takes).map((task) => ({ ...task })), others = shown.length - tasks.length;
    return tasks.length > 0 && button(app, {
      id: `many-${verb.label.toLowerCase()}`, label: `${verb.label} ${tasks.length}`, subject: "The tasks shown",
      question: [`${verb.label} ${count(tasks.length, "task")}: `, tasks.map((task) => task.task_name).join(", "), ".", others > 0 && ` That is not for the other ${others}.`],
      survey: verb.shows && survey(tasks, verb.shows),
      request: () => carryOut(verb, tasks),
    });
  }

  function outcomes() {
    const dismiss = () => {
      last = null;
      app.redraw();
    };
    const sorted = [...last.outcomes].toSorted(([, [, a]], [, [, b]]) => (a === "good") - (b === "good"));
    const words = { good: "done", bad: "failed", warn: "held", busy: "waiting" };
    return section("outcomes", [`${last.label} ${count(sorted.length, "task")} `, h("button", { onclick: dismiss }, "Dismiss")],
      table(["Task", "Outcome"], sorted, ([name, [text, tone]]) => [taskLink(name), [badge(words[tone], tone), " ", text]]));
  }

  return (shown, all, words) => [
    app.mayOperate && shown.length > 0 && h("p", { id: "many", class: "actions" },
      h("span", { class: "quiet" }, words.length ? "With the tasks shown:" : "With all tasks:"),
      verbs.map((verb) => verbButton(verb, shown)), pauseButton(app, shown, all, words)),
    last && outcomes(),
  ];
}
