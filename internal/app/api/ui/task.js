import { get, send, taskPath } from "./api.js";
import { badge, h, live, svg, table, terms, time } from "./dom.js";
import { conditionBadge, counts, diagnosis, seconds, taskLink, tones, took } from "./parts.js";

const maxInputs = 300;

export function taskPage(name, refresh) {
  const path = taskPath(name);
  const outcome = h("p", { role: "status", class: "quiet" });
  const action = (id, label, done, request, tone) => h("button", {
    id, class: tone,
    async onclick() {
      outcome.textContent = await request().then(() => done, (error) => `That failed: ${error.message}`);
      refresh();
    },
  }, label);

  const heading = live(h("div", { class: "title" }), (task) => [
    h("h1", null, name), conditionBadge(task),
    h("span", { class: "actions" },
      task.enabled && action("run", "Run now", "A run is on its way.", () => send("POST", `${path}/run`)),
      action("toggle", task.enabled ? "Disable" : "Enable", task.enabled ? "Disabled." : "Enabled.", () => send("PATCH", path, { enabled: !task.enabled }))),
  ]);

  const decide = (verb, hold, state) => () => send("POST", `${path}/${verb}`, { hold: hold?.id, plan: hold?.plan?.id, state });
  const trouble = live(h("section"), (error, hold, drift, approval) => [
    error && diagnosis(error, hold ? "warn" : "bad"),
    hold?.plan && plan(`Held plan ${hold.plan.id}`, hold.plan),
    hold?.rejected_by && h("p", null, `Rejected by ${hold.rejected_by}.`),
    approval && h("p", { class: "actions" }, `Approved by ${approval.by}, and not carried out yet.`,
      action("withdraw", "Withdraw", "Withdrawn.", decide("reject", hold))),
    // A button's ID names its hold, so that the focus does not pass to another hold's.
    hold && !approval && h("p", { class: "actions" }, hold.reason.code === "state_conflict"
      ? [action(`restore-${hold.id}`, "Restore Lockstep's copy", "Restoring.", decide("approve", hold, "restore"), "primary"),
        action(`fresh-${hold.id}`, "Go on with the backend's state", "Going on.", decide("approve", hold, "fresh"))]
      : [action(`approve-${hold.id}`, "Approve", "Approved.", decide("approve", hold), "primary"),
        hold.plan && !hold.rejected_by && action("reject", "Reject", "Rejected.", decide("reject", hold))]),
    drift && !hold && plan("The infrastructure has drifted. A repair means", drift),
  ]);

  const facts = live(h("dl", { class: "facts" }), describe);
  const history = live(h("section"), (runs) => [h("h2", null, "Runs"), chart(name, runs), runTable(name, runs)]);
  const inputs = live(h("section"), seen);
  let version, inputsAt = 0;
  return {
    title: name,
    elements: [h("nav", null, h("a", { href: "#/" }, "All tasks")), heading, outcome, facts, trouble, history, inputs],
    async update() {
      const task = (await get(`status/${path}`))[name];
      heading.show(task);
      facts.show(task);
      trouble.show(task.error, task.hold, task.drift, task.approval);
      // The runs and the inputs can be large, so they are fetched when the status moves.
      const now = JSON.stringify([task.phase, task.last_run, task.current_run]);
      if (now !== version) history.show((await get(`${path}/runs`)).runs);
      if (now !== version || Date.now() - inputsAt > 5000) {
        inputsAt = Date.now();
        get(`${path}/inputs`).then((answer) => inputs.show(answer.inputs), (error) => inputs.show(null, error.message));
      }
      version = now;
    },
  };
}

function describe(task) {
  return terms([
    ["Description", task.description],
    ["Phase", `${task.phase} ${task.detail ?? ""}`],
    ["Last success", time(task.last_success)],
    ["Out of step for", task.out_of_step_since && time(task.out_of_step_since, "%")],
    ["Next retry", task.next_retry && time(task.next_retry, "in %")],
    ["Defined by", task.origin],
    ["Owner", task.owner],
  ]);
}

const plan = (title, p) => [h("h2", null, `${title}: ${counts(p.counts)}`), h("pre", { tabindex: 0 }, p.text)];

const runLink = (name, run) => `${taskLink(name)}/runs/${run.id}`;

function chart(name, newestFirst) {
  const runs = newestFirst.filter((run) => run.end_time).slice(0, 60).toReversed();
  if (!runs.length) return h("p", { class: "quiet" }, "No run has ended yet.");
  const slowest = runs.reduce((a, b) => (seconds(b) > seconds(a) ? b : a));
  return h("figure", null,
    svg("svg", { class: "chart", viewBox: "0 0 600 60", preserveAspectRatio: "none", role: "img", "aria-label": "The time that each run took" },
      runs.map((run, i) => {
        const height = Math.max(2, (60 * seconds(run)) / Math.max(seconds(slowest), 0.001));
        return svg("a", { href: runLink(name, run), tabindex: -1 },
          svg("rect", { class: tones[run.result], x: i * 10, y: 60 - height, width: 8, height }, svg("title", null, `${run.result} in ${took(run)}`)));
      })),
    h("figcaption", { class: "quiet" }, `Run times, oldest first. The longest took ${took(slowest)}.`));
}

function trigger(t) {
  const marks = { added: "+", removed: "−", changed: "~" };
  const changes = (t.deltas ?? []).slice(0, 3).map((delta) =>
    `${delta.name} ${Object.keys(marks).filter((kind) => delta[kind]).map((kind) => marks[kind] + delta[kind].count).join(" ")}`);
  return changes.length ? `${t.kind}: ${changes.join(", ")}` : t.kind;
}

function runTable(name, runs) {
  return runs.length > 0 && table(["Started", "Result", "Trigger", "Changes", "Took", "Attempts", "Code"], runs.map((run) => [
    h("a", { id: `run-${run.id}`, href: runLink(name, run) }, time(run.start_time)),
    badge(run.result, tones[run.result]), trigger(run.trigger), counts(run.counts),
    run.end_time && took(run), run.attempts.length, run.error && h("code", null, run.error.code),
  ]));
}

function seen(inputs, problem) {
  if (!inputs) return [h("h2", null, "What it sees"), h("p", { class: "notice warn" }, problem)];
  const section = (title, entries, headings, row) => entries && [
    h("h2", null, `${title} (${Object.keys(entries).length})`),
    Object.keys(entries).length > 0 && table(headings, Object.entries(entries).slice(0, maxInputs).map(row)),
    Object.keys(entries).length > maxInputs && h("p", { class: "quiet" }, `The first ${maxInputs} are shown.`),
  ];
  return [
    section("Instances", inputs.services, ["Service", "ID", "Address", "Node", "Health", "Tags"],
      ([, i]) => [i.name, i.id, `${i.address}:${i.port}`, i.node, i.status, i.tags.join(", ")]),
    section("Services in the catalog", inputs.catalog_services, ["Name", "Tags"], ([service, tags]) => [service, tags.join(", ")]),
    section("Keys", inputs.consul_kv, ["Key", "Value"], ([key, value]) => [key, h("code", null, value.length > 500 ? `${value.slice(0, 500)}…` : value)]),
  ];
}
