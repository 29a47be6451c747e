import { get, getTask, open, taskPath } from "./api.js";
import { h, svg } from "./dom.js";
import { changesOf, clock, took } from "./format.js";
import { holdView } from "./hold.js";
import { badge, code, diagnosis, facts, notice, section, table, taskLink, tones } from "./parts.js";
import { changeList, planSection } from "./plan.js";

export function runPage(app, name, id) {
  const path = `${taskPath(name)}/runs/${encodeURIComponent(id)}`, hold = holdView(app), leaving = new AbortController();
  let run, task, output = "", following = false;

  async function follow() {
    const response = await open(`${path}/log?follow=true`, { signal: leaving.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    output = "";
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const box = document.getElementById("output"), atEnd = box && box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
      output += chunk.value;
      app.redraw();
      if (atEnd) box.scrollTop = box.scrollHeight;
    }
  }

  // decision is for a held run. The task may be held for something newer by now.
  function decision() {
    if (!task.hold) return notice("released", "off", h("p", null, "The task is no longer held."));
    const newer = Date.parse(task.last_run) > Date.parse(run.end_time);
    return section("decision", newer ? "The task has run since. It is now held for this" : "The task is held for this", hold(task));
  }

  return {
    title: `${name}, a run`,
    leave: () => leaving.abort(),
    view: () => run && [
      h("div", { id: "heading", class: "title" }, h("h1", null, "Run of ", taskLink(name)), badge(run.result, tones[run.result])),
      facts([
        ["Started", clock(run.start_time)], ["Took", run.end_time && took(run)],
        ["Trigger", run.trigger.kind + (run.trigger.by ? ` by ${run.trigger.by}` : "")], ["Changes", changesOf(run)],
        ["Approved by", run.approved_by], ["Checkpoints", run.checkpoint], ["Member", run.member],
      ]),
      run.error && run.error.message !== task?.hold?.reason.message && diagnosis("error", run.error, tones[run.result]),
      task && decision(),
      run.changes && section("changes", "Resources", changeList(run.changes, run.counts)),
      run.approved_plan && planSection("approved", `Approved plan ${run.approved_plan.id}`, run.approved_plan),
      timing(run), tables(run),
      section("log", "Output", h("pre", { id: "output", tabindex: 0, "aria-label": "Terraform's output" }, output)),
    ],
    async load() {
      if (!run || run.result === "running") run = await get(path);
      if (run.result === "held") task = await getTask(name);
      if (!following) {
        following = true;
        follow().catch(() => { following = false; }); // the next load starts it again
      }
    },
  };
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
