// The freezes and pauses that are on, and the button that pauses.

import { button } from "./actions.js";
import { send } from "./api.js";
import { h } from "./dom.js";
import { clock, count, labelsOf } from "./format.js";
import { causeText, notice } from "./parts.js";
import { destruction, survey } from "./preview.js";

const causesOf = (task) => task.gate?.causes ?? [];
const othersOf = (task, pause) => causesOf(task).filter((cause) => cause.id !== pause.id);
const hasLabels = (thing, labels) => Object.entries(labels ?? {}).every(([name, value]) => thing.labels?.[name] === value);
const finishing = (n) => n > 0 ? `${count(n, "run")} ${n === 1 ? "is" : "are"} still finishing.` : "";

export function pauses(app, tasks) {
  return app.overall.pauses?.map((pause) => {
    const covered = tasks.filter((task) => hasLabels(task, pause.labels)), enabled = covered.filter((task) => task.enabled);
    return notice(`pause-${pause.id}`, "warn", h("p", { class: "actions" },
      h("span", null,
        h("strong", null, pause.labels ? `Tasks with ${labelsOf(pause.labels).join(", ")} are paused` : "All tasks are paused"),
        ` by ${pause.by}`, pause.until && [" until ", clock(pause.until)], `: ${pause.reason}`),
      hasLabels(pause, app.overall.labels) && button(app, {
        id: `resume-${pause.id}`, label: "Resume", subject: `The pause by ${pause.by}`, question: afterResume(pause, enabled),
        survey: survey(enabled.filter((task) => mayDestroyAfter(pause, task)), destruction),
        request: () => send("DELETE", `pause/${encodeURIComponent(pause.id)}`).then(() => ["It has ended.", "good"]),
      })),
    h("p", null, finishing(covered.filter((task) => task.phase === "running").length)));
  });
}

// Only a task that has work waiting is planned, and only if nothing else keeps its removals back.
const mayDestroyAfter = (pause, task) => (task.phase !== "idle" || task.pending) && othersOf(task, pause).every((cause) => cause.allows?.includes("removals"));

// afterResume says what will come of ending one pause.
function afterResume(pause, tasks) {
  const others = [...Map.groupBy(tasks.flatMap((task) => othersOf(task, pause)), (cause) => cause.id).values()];
  const freed = tasks.filter((task) => !othersOf(task, pause).length);
  if (!others.length) return "Whatever has changed meanwhile will be applied.";
  return [
    freed.length ? `Whatever has changed meanwhile will be applied for ${count(freed.length, "task")}.` : "No task is then free to run.",
    others.map((same) => h("span", { class: "cause" }, h("strong", null, `Still holds ${count(same.length, "task")}: `), causeText(same[0]))),
  ];
}

export function freezes(tasks) {
  const frozen = Map.groupBy(tasks.flatMap(causesOf).filter((cause) => cause.code === "frozen"), (cause) => cause.id);
  return [...frozen].map(([id, same]) => notice(id, "warn", h("p", null, h("strong", null, count(same.length, "task"), ": "), causeText(same[0]))));
}

// labelsFor returns labels that only the shown tasks have, if there are any: those of the search, or else all that the tasks share.
function labelsFor(shown, all, words) {
  const shared = Object.entries(shown[0].labels ?? {}).filter(([name, value]) => shown.every((task) => task.labels?.[name] === value));
  const searched = shared.filter(([name, value]) => words.includes(`${name}=${value}`.toLowerCase()));
  return [searched, shared].map(Object.fromEntries).find((labels) => all.filter((task) => hasLabels(task, labels)).length === shown.length);
}

// pauseButton pauses the shown tasks, and no other. A pause selects by labels, so that can't be done for every search.
export function pauseButton(app, shown, all, words) {
  const labels = labelsFor(shown, all, words);
  if (!labels) return h("span", { id: "no-pause", class: "quiet" }, "To pause, search by label or clear the search.");
  const named = labelsOf({ ...app.overall.labels, ...labels }).join(", ");
  const field = (name, placeholder, more) => h("input", { id: `pause-${name}`, name, placeholder, "aria-label": placeholder, ...more });
  return button(app, {
    id: "many-pause", label: `Pause ${shown.length}`, subject: named ? `Tasks with ${named}` : "All tasks",
    question: `Pause ${count(shown.length, "task")}, and any that ${named ? "gets those labels" : "is added"} meanwhile. A run that has begun is finished.`,
    fields: () => [
      field("reason", "Reason", { required: true, autofocus: true }),
      field("length", "For, as in 2h (optional)", { pattern: "([0-9.]+[hms])+", title: "Hours, minutes and seconds, as in 1h30m" }),
    ],
    async request({ reason, length }) {
      const { paused = [], finishing: running = [] } = await send("POST", "pause", { reason, for: length, labels });
      return [`The pause covers ${count(paused.length, "task")}. ${finishing(running.length)}`, paused.length && !running.length ? "good" : "warn"];
    },
  });
}
