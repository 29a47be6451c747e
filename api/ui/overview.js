import { get } from "./api.js";
import { causes } from "./causes.js";
import { atRest, condition, tally } from "./condition.js";
import { h } from "./dom.js";
import { count, distance, labelsOf, span } from "./format.js";
import { freezes, pauses } from "./gates.js";
import { manyView } from "./many.js";
import { orderDrawing } from "./order.js";
import { badge, code, commas, conditionBadge, diagnosis, filterHref, link, notice, quiet, section, table, taskHref, tones, whyHref } from "./parts.js";
import { lookUp, search, wordsOf } from "./search.js";

// More rows than this help nobody, and the filter reaches the rest.
const maxRows = 200, mostUnfolded = 20, mostWhileFolded = 5;

export function overview(app, query) {
  let tasks, cluster, typing, text = query.get("q") ?? "", lookedUp = new Map();
  const many = manyView(app), toggled = new Set(history.state?.toggled); // which Back brings back

  async function lookUpWords() {
    const asked = text, answer = await lookUp(wordsOf(asked)).catch(() => new Map()); // the view says that it is missing
    if (asked === text) lookedUp = answer;
  }

  function type(event) {
    text = event.target.value;
    toggled.clear();
    history.replaceState(null, "", text ? filterHref(text) : "#/");
    app.redraw();
    clearTimeout(typing);
    typing = setTimeout(() => lookUpWords().then(app.redraw), 150);
  }

  // rows keeps a set's tasks together, at the place of its worst one. A set starts folded, unless the filter has found it. Even
  // then its first few tasks that need attention show, but not a crowd that has one reason to.
  function rows(found, filtered) {
    return [...Map.groupBy(found, (task) => task.set ?? task)].flatMap(([set, members]) => {
      if (!members[0].set) return () => taskRow(members[0]);
      const open = (filtered && members.length <= mostUnfolded) !== toggled.has(set);
      const toggle = () => {
        if (!toggled.delete(set)) toggled.add(set);
        history.replaceState({ ...history.state, toggled: [...toggled] }, "");
        app.redraw();
      };
      const shown = open ? members : members.filter((task) => !atRest(task) && !task.gate).slice(0, mostWhileFolded);
      return [() => setRow(set, members, open, toggle), ...shown.map((task) => () => taskRow(task))];
    });
  }

  function view() {
    const words = wordsOf(text), { found, loosely } = search(tasks, words, lookedUp), all = rows(found, words.length > 0);
    const setErrors = app.overall.sets?.filter((set) => set.error) ?? [], silent = cluster.members.filter((member) => !member.healthy);
    return [
      h("h1", { "aria-live": "polite" }, headline(tasks, app.overall.consul_error || setErrors.length || silent.length)),
      pauses(app, tasks), freezes(tasks),
      setErrors.map((set) => diagnosis(`set-error-${set.name}`, { ...set.error, message: `The set ${set.name}: ${set.error.message}` })),
      cluster.cluster_name && silent.length > 0 && notice("silent", "bad", h("p", null, `Not healthy, or leaving: ${silent.map((member) => member.id).join(", ")}.`)),
      causes(tasks),
      h("input", { id: "filter", type: "search", value: text, oninput: type, "aria-label": "Find tasks", placeholder: "Task, service, instance, address, label or state  ( / )" }),
      h("p", { id: "findings", class: "quiet" }, words.length > 0 && findings(words, lookedUp, found, loosely)),
      many(loosely ? [] : found, tasks, words),
      all.length > 0 && h("table", { class: "tasks" },
        h("thead", null, h("tr", null, ["Task", "State", "Phase", "Last run", "Out of step", "A change takes", "Recent runs"].map((heading) => h("th", { scope: "col" }, heading)))),
        h("tbody", null, all.slice(0, maxRows).map((row) => row()))),
      all.length > maxRows && quiet(`${all.length - maxRows} more tasks are not shown; use the filter.`),
      orderDrawing(tasks),
      cluster.cluster_name && members(cluster),
    ];
  }

  return {
    title: "Tasks",
    view: () => tasks && view(),
    async load() {
      const [statuses, members] = await Promise.all([get("status/tasks"), get("status/cluster"), lookUpWords()]);
      tasks = Object.values(statuses).sort((a, b) => condition(a).rank - condition(b).rank);
      cluster = members;
    },
  };
}

function headline(tasks, troubled) {
  if (!tasks.length) return "There are no tasks";
  return !troubled && tasks.every((task) => condition(task).word === "in step") ? "Everything is in step with Consul" : tally(tasks);
}

// No instance, address or service is spelled as a cause, a dependency or a label is.
const picksTasks = (word) => /^(cause|after):|=/.test(word);

function findings(words, lookedUp, found, loosely) {
  if (!words.every((word) => lookedUp.has(word))) return "Instances and addresses have not been searched yet.";
  return [
    !found.length ? "No task matches. " : loosely ? "No task has those whole words; these have them as parts. " : `${count(found.length, "task")} found. `,
    words.length === 1 && !picksTasks(words[0]) && link(whyHref(words[0]), `The history of ${words[0]}`),
  ];
}

function setRow(set, members, open, toggle) {
  return h("tr", { id: `set-${set}`, class: "set" }, h("th", { colspan: 7, scope: "rowgroup" },
    h("button", { "aria-expanded": `${open}`, onclick: toggle }, `${open ? "▾" : "▸"} Set ${set}`), " ", h("span", { class: "quiet" }, tally(members))));
}

function taskRow(task) {
  const results = task.recent_results, aside = (...text) => h("div", { class: "aside" }, text);
  const notes = [task.depends_on && `after ${task.depends_on.join(", ")}`, labelsOf(task.labels), Object.entries(task.standings ?? {}).map(([kind, n]) => `${n} ${kind}`)];
  return h("tr", { id: `row-${task.task_name}`, class: task.set && "in-set" },
    h("th", { scope: "row" },
      h("a", { id: `task-${task.task_name}`, href: taskHref(task.task_name) }, task.task_name),
      aside(notes.flat().filter(Boolean).join(" · ")),
      task.error && task.enabled && condition(task).word !== "running" && aside(code(task.error.code), " ", task.error.message.replace(`${task.error.address}: `, ""))),
    h("td", null, conditionBadge(task)),
    h("td", { "data-label": "Phase" }, task.phase, task.owner && aside(task.owner)),
    h("td", { "data-label": "Last run" }, distance(task.last_run)),
    h("td", { "data-label": "Out of step" }, distance(task.enabled && task.out_of_step_since, "%")),
    h("td", { "data-label": "A change takes" }, latency(task.change_seconds)),
    h("td", null, h("span", { class: "strip", role: "img", "aria-label": `Newest first: ${results.join(", ") || "no runs"}` },
      results.toReversed().map((result) => h("i", { class: tones[result], title: result })))));
}

// latency is the time from Consul to the device, for the task's recent changes.
function latency(seconds = []) {
  const sorted = seconds.toSorted((a, b) => a - b), spell = (s) => (s < 10 ? `${s.toFixed(1)} s` : span(s));
  return sorted.length > 0 && [spell(sorted[sorted.length >> 1]), sorted.length > 1 && h("div", { class: "aside" }, `at worst ${spell(sorted.at(-1))}`)];
}

function members(cluster) {
  return section("members", `Members of ${cluster.cluster_name}`,
    cluster.configs_differ && notice("configs", "warn", h("p", null, "Their configurations differ: ", commas(cluster.members.map((m) => [m.id, " has ", code(m.config_digest)])))),
    table(["Member", "State", "Address", "Tasks"], cluster.members, (m) => [
      link(filterHref(m.id), m.id), m.healthy ? badge("healthy", "good") : badge("not healthy", "bad"), m.address, m.tasks]));
}
