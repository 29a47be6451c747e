import { get, getTask, taskPath } from "./api.js";
import { h, svg } from "./dom.js";
import { changesOf, clock, took } from "./format.js";
import { holdView } from "./hold.js";
import { outputOf } from "./output.js";
import { badge, code, diagnosis, facts, notice, section, sentence, table, taskLink, tones } from "./parts.js";
import { changeList, planSection } from "./plan.js";

export function runPage(app, name, id) {
  const path = `${taskPath(name)}/runs/${encodeURIComponent(id)}`, hold = holdView(app), output = outputOf(app, path);
  let run, task, absence;

  // decision is for a held run. The task may be held for something newer by now.
  function decision() {
    if (!task.hold) return notice("released", "off", h("p", null, "The task is no longer held."));
    const newer = Date.parse(task.last_run) > Date.parse(run.end_time);
    return section("decision", newer ? "The task has run since. It is now held for this" : "The task is held for this", hold(task));
  }

  return {
    title: `${name}, a run`,
    leave: output.stop,
    view: () => [heading(name, run, absence), run && [
      facts([
        ["Started", clock(run.start_time)], ["Took", run.end_time && took(run)],
        ["Trigger", run.trigger.kind + (run.trigger.by ? ` by ${run.trigger.by}` : "")], ["Changes", !run.unanswered && changesOf(run)],
        ["Approved by", run.approved_by], ["Checkpoints", run.checkpoint], ["Member", run.member],
      ]),
      run.error && run.error.message !== task?.hold?.reason.message && diagnosis("error", run.error, { tone: tones[run.result] }),
      task && decision(),
      run.changes && section("changes", "Resources", changeList(run.changes, run.counts)),
      run.approved_plan && planSection("approved", `Approved plan ${run.approved_plan.id}`, run.approved_plan),
      timing(run), tables(run),
      section("log", "Output", output.view()),
    ]],
    async load() {
      try {
        // The record of a killed run is completed by the next, which finds the objects in doubt.
        if (!run || run.result === "running" || run.trigger.kind === "recovered") run = await get(path);
        absence = null;
      } catch (error) {
        if (![404, 503].includes(error.status)) throw error;
        absence = error.message;
        return;
      }
      if (run.result === "held") task = await getTask(name);
      output.follow(run);
    },
  };
}

// heading is given why the daemon has no record of the run, if it has none.
function heading(name, run, absence) {
  const isUnknown = run?.unanswered || absence && run?.result === "running";
  return (run || absence) && [
    h("div", { id: "heading", class: "title" }, h("h1", null, "Run of ", taskLink(name)), run && (isUnknown ? badge("unknown", "warn") : badge(run.result, tones[run.result]))),
    (absence || isUnknown) && notice("absence", "warn", h("p", null,
      absence ? sentence(absence) : "Its member does not answer. This is what was last stored of the run, and the page follows it to its end.")),
  ];
}

const precisely = (seconds = 0) => `${seconds.toFixed(2)} s`;

function timing(run) {
  const sum = (...fields) => run.attempts.reduce((total, a) => fields.reduce((n, field) => n + (a[`${field}_seconds`] ?? 0), total), 0);
  const stages = [["waiting", "off", sum("lock_wait", "queue_wait")], ["init", "warn", sum("init")], ["plan", "busy", sum("plan")], ["apply", "good", sum("apply")]];
  let end = 0;
  const bars = stages.map(([, tone, seconds]) => svg("rect", { class: tone, x: (end += seconds) - seconds, width: seconds, height: 1 }));
  return end > 0 && section("timing", "Where the time went",
    svg("svg", { class: "stages", viewBox: `0 0 ${end} 1`, preserveAspectRatio: "none", "aria-hidden": "true" }, bars),
    h("p", { class: "actions" }, stages.map(([stage, tone, seconds]) => badge(`${stage} ${precisely(seconds)}`, tone)),
      h("span", { class: "quiet" }, `${precisely(sum("provider_call"))} of that in provider calls`)));
}

function tables(run) {
  const listed = (names) => names && names.first.join(", ") + (names.count > names.first.length ? ` and ${names.count - names.first.length} more` : "");
  const part = (id, title, headings, items, cells) => items?.length > 0 && section(id, title, table(headings, items, cells));
  return [
    part("doubts", "In doubt", ["Address", "Why", "If it exists"], run.in_doubt, (d) => [code(d.address), d.reason, code(d.command)]),
    part("deltas", "What changed in Consul", ["Where", "Added", "Removed", "Changed"], run.trigger.deltas, (d) => [d.name, listed(d.added), listed(d.removed), listed(d.changed)]),
    part("adopted", "Adopted", ["Address"], run.adopted, (address) => [code(address)]),
    part("settled", "No longer in doubt", ["Address"], run.settled, (address) => [code(address)]),
    run.attempts.length > 1 && part("attempts", "Attempts", ["Attempt", "Took", "Result"], run.attempts, (a, i) => [
      i + 1, took(a), a.error ? [code(a.error.code), " ", a.error.message] : a.end_time ? "succeeded" : "in progress",
    ]),
    part("providers", "Providers", ["Provider", "Version", "Hosted", "Calls", "Waited for a limit"], run.provider_use, (p) => [
      code(p.address), p.version, p.hosted ? "yes" : `no: ${p.reason}`, p.hosted && `${p.calls ?? 0}`, p.hosted && precisely(p.limit_wait_seconds),
    ]),
  ];
}
