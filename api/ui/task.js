import { button, despite, overrideOf } from "./actions.js";
import { get, getTask, send, taskPath } from "./api.js";
import { h } from "./dom.js";
import { distance, labelsOf } from "./format.js";
import { history } from "./history.js";
import { holdView, removal } from "./hold.js";
import { inputs, instances } from "./inputs.js";
import { awaitRun } from "./outcome.js";
import { commas, conditionBadge, diagnosis, facts, filterHref, gateText, link, notice, runHref, taskLink } from "./parts.js";
import { planSection } from "./plan.js";
import { destruction } from "./preview.js";
import { timeline } from "./timeline.js";

export function taskPage(app, name) {
  const path = taskPath(name), hold = holdView(app);
  let task, runs, past, seen, placed, dependents, version, seenAt = 0;
  return {
    title: name,
    view: () => task && [
      h("div", { id: "heading", class: "title" }, h("h1", null, name), conditionBadge(task), h("span", { class: "actions" }, buttons(app, task))),
      describe(task, dependents),
      task.unanswered && notice("unanswered", "warn", h("p", null, "No member answers for this task. This is only what was last stored.")),
      task.gate && notice("gate", "warn", h("p", null, gateText(task.gate))),
      task.pending && notice("pending", "busy", h("p", null, "Consul has changes that no run has applied. They go in with the task's next run.")),
      task.error && task.error.code !== task.hold?.reason.code && failure(app, task, runs ?? []),
      hold(task), removal(app, task),
      task.drift && !task.hold && planSection("drift", "The infrastructure has drifted. A repair means", task.drift),
      past && placed && !placed.error && timeline(name, past, placed.placements ?? [], runs),
      placed && instances(name, placed, seen?.inputs?.services ?? {}), runs && history(name, runs), seen && inputs(seen),
    ],
    async load() {
      task = await getTask(name);
      // The rest can be large, so it is fetched when the status moves.
      const now = JSON.stringify([task.phase, task.last_run, task.current_run, task.instances]);
      if (now !== version) [{ runs }, past] = await Promise.all([get(`${path}/runs`), get(`${path}/timeline`).catch(() => null)]);
      if (now !== version || Date.now() - seenAt > 5000) {
        seenAt = Date.now();
        placed = await get(`${path}/placements`).catch((error) => ({ error }));
        get(`${path}/inputs`).catch((error) => ({ error })).then((answer) => { seen = answer; }).then(app.redraw);
      }
      version = now;
      dependents ??= Object.values(await get("status/tasks")).filter((other) => other.depends_on?.includes(name)).map((other) => other.task_name);
    },
  };
}

// A run would be refused for any other task.
const mayRun = (task) => task.enabled && task.gate?.code !== "awaits_dependency";

function failure(app, task, runs) {
  const { task_name: name, error } = task;
  const isIt = (other) => other?.code === error.code && other.message === error.message;
  const run = runs.find((run) => isIt(run.error) || run.attempts.some((attempt) => isIt(attempt.error)))?.id ?? task.current_run;
  const offered = [["run", "Run now", mayRun(task)], ["disable", "Disable", task.enabled], ["cancel", "Cancel the run", task.current_run]];
  return diagnosis("error", error, {
    log: run && runHref(name, run),
    buttons: new Map(offered.filter(([, , isThere]) => isThere && app.mayOperate).flatMap(([verb, label]) => [[`lockstep task ${verb}`, label], [`lockstep task ${verb} ${name}`, label]])),
  });
}

function buttons(app, task) {
  const subject = task.task_name, path = taskPath(subject);
  return [
    task.current_run && button(app, {
      id: "cancel", label: "Cancel the run", subject, question: "Terraform will be interrupted. What it has finished is kept.",
      request: () => send("POST", `${path}/cancel?run_id=${task.current_run}`).then(() => ["The run has been told to stop.", "good"]),
    }),
    mayRun(task) && button(app, {
      id: "run", label: "Run now", subject, question: despite(task), preview: () => destruction(task),
      request: () => awaitRun(subject, "run", overrideOf(task)),
    }),
    button(app, {
      id: "toggle", label: task.enabled ? "Disable" : "Enable", subject,
      question: !task.enabled && "Whatever has changed meanwhile will be applied, under the task's guards.",
      preview: task.enabled ? null : () => destruction(task),
      request: () => send("PATCH", path, { enabled: !task.enabled }).then(() => [task.enabled ? "It is disabled." : "It is enabled.", "good"]),
    }),
  ];
}

function describe(task, dependents) {
  const maxNames = 20;
  return facts([
    ["Description", task.description],
    ["Phase", task.detail && task.detail !== `because ${task.gate?.reason}` ? `${task.phase} ${task.detail}` : task.phase],
    ["Last success", distance(task.last_success) ?? "never"],
    ["Out of step for", distance(task.out_of_step_since, "%")],
    ["Next retry", distance(task.next_retry, "in %")],
    ["Runs after", commas(task.depends_on?.map(taskLink))],
    ["Runs before", dependents?.length > maxNames ? link(filterHref(`after:${task.task_name}`), `${dependents.length} tasks`) : commas(dependents?.map(taskLink))],
    ["Set", task.set && link(filterHref(task.set), task.set)],
    ["Labels", commas(labelsOf(task.labels).map((label) => link(filterHref(label), label)))],
    ["Defined by", task.origin],
    ["Owner", task.owner],
    ["Audit", link(`#/audit?${new URLSearchParams({ task: task.task_name })}`, "who did what")],
  ]);
}
