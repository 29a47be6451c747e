import { get } from "./api.js";
import { h, keepingFocus, live, time } from "./dom.js";
import { condition, conditionBadge, taskLink, tones } from "./parts.js";

// More rows than this help nobody, and the filter reaches the rest.
const maxRows = 200;

export function overview(query) {
  let tasks = [];
  const rows = new Map();
  const headline = live(h("h1", { "aria-live": "polite" }), (text) => text);
  const body = h("tbody");
  const rest = live(h("p", { class: "quiet" }), (text) => text);
  const filter = h("input", {
    id: "filter", type: "search", placeholder: "Filter by name, service, state or code  ( / )", "aria-label": "Filter tasks",
    value: query.get("q") ?? "",
    oninput() {
      history.replaceState(null, "", filter.value ? `#/?${new URLSearchParams({ q: filter.value })}` : "#/");
      draw();
    },
  });

  function draw() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const matching = tasks.filter((task) => {
      const text = [task.task_name, task.services, task.phase, condition(task).word, task.error?.code, task.owner].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const shown = matching.slice(0, maxRows).map((task) => {
      if (!rows.has(task.task_name)) rows.set(task.task_name, live(h("tr"), cells));
      rows.get(task.task_name).show(task);
      return rows.get(task.task_name);
    });
    if (shown.length !== body.children.length || shown.some((row, i) => row !== body.children[i])) {
      keepingFocus(body, () => body.replaceChildren(...shown));
    }
    if (matching.length > maxRows) rest.show(`${matching.length - maxRows} more tasks are not shown; use the filter.`);
    else rest.show(tasks.length && !matching.length ? "No task matches." : "");
  }

  return {
    title: "Tasks",
    elements: [headline, filter, h("table", { class: "tasks" },
      h("thead", null, h("tr", null, ["Task", "State", "Phase", "Last run", "Out of step", "Recent runs"].map((text) => h("th", { scope: "col" }, text)))),
      body), rest],
    async update() {
      tasks = Object.values(await get("status/tasks")).sort((a, b) => condition(a).rank - condition(b).rank);
      headline.show(summary(tasks));
      draw();
    },
  };
}

function summary(tasks) {
  const tally = new Map();
  for (const task of tasks) tally.set(condition(task).word, (tally.get(condition(task).word) ?? 0) + 1);
  if (!tasks.length) return "There are no tasks";
  if (tally.get("in step") === tasks.length) return "Everything is in step with Consul";
  return [...tally].map(([word, n]) => `${n} ${word}`).join(", ");
}

function cells(task) {
  const results = task.recent_results;
  return [
    h("th", { scope: "row" },
      h("a", { id: `task-${task.task_name}`, href: taskLink(task.task_name) }, task.task_name),
      task.error && task.enabled && h("div", { class: "why" }, h("code", null, task.error.code), " ", task.error.message.replace(`${task.error.address}: `, ""))),
    h("td", null, conditionBadge(task)),
    h("td", { "data-label": "Phase" }, task.phase, task.owner && h("div", { class: "why" }, task.owner)),
    h("td", { "data-label": "Last run" }, time(task.last_run)),
    h("td", { "data-label": "Out of step" }, time(task.enabled && task.out_of_step_since, "%")),
    h("td", null, h("span", { class: "strip", role: "img", "aria-label": `Newest first: ${results.join(", ") || "no runs"}` },
      results.toReversed().map((result) => h("i", { class: tones[result], title: result })))),
  ];
}
