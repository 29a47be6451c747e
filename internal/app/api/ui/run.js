import { get, open, taskPath } from "./api.js";
import { badge, h, live, table, terms, time } from "./dom.js";
import { counts, diagnosis, taskLink, tones, took } from "./parts.js";

export function runPage(name, id) {
  const path = `${taskPath(name)}/runs/${encodeURIComponent(id)}`;
  const details = live(h("div"), describe);
  const output = h("pre", { id: "output", tabindex: 0, "aria-label": "Terraform's output" });
  const leaving = new AbortController();
  let following = false, ended = false;

  async function follow() {
    const response = await open(`${path}/log?follow=true`, { signal: leaving.signal });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    output.replaceChildren();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const atEnd = output.scrollTop + output.clientHeight >= output.scrollHeight - 8;
      output.append(chunk.value);
      if (atEnd) output.scrollTop = output.scrollHeight;
    }
  }

  return {
    title: `${name}, a run`,
    elements: [h("nav", null, h("a", { href: "#/" }, "All tasks"), " / ", h("a", { href: taskLink(name) }, name)), details, h("h2", null, "Output"), output],
    leave: () => leaving.abort(),
    async update() {
      if (!ended) {
        const run = await get(path);
        details.show(run);
        ended = run.result !== "running";
      }
      if (!following) {
        following = true;
        follow().catch(() => { following = false; }); // the next update starts it again
      }
    },
  };
}

function describe(run) {
  const listed = (names) => names && names.first.join(", ") + (names.count > names.first.length ? ` and ${names.count - names.first.length} more` : "");
  const seconds = (n = 0) => `${n.toFixed(2)} s`;
  const section = (title, headings, items, row) => items?.length > 0 && [h("h2", null, title), table(headings, items.map(row))];
  return [
    h("div", { class: "title" }, h("h1", null, `Run of ${run.task}`), badge(run.result, tones[run.result])),
    h("dl", { class: "facts" }, terms([
      ["Started", time(run.start_time)], ["Took", run.end_time && took(run)],
      ["Trigger", run.trigger.kind + (run.trigger.by ? ` by ${run.trigger.by}` : "")], ["Changes", counts(run.counts)],
      ["Approved by", run.approved_by], ["Checkpoints", run.checkpoint], ["Member", run.member],
    ])),
    run.error && diagnosis(run.error, tones[run.result]),
    section("In doubt", ["Address", "Why", "If it exists"], run.in_doubt, (d) => [h("code", null, d.address), d.reason, h("code", null, d.command)]),
    section("What changed in Consul", ["Where", "Added", "Removed", "Changed"], run.trigger.deltas, (d) => [d.name, listed(d.added), listed(d.removed), listed(d.changed)]),
    section("Resources", ["Action", "Address"], run.changes, (c) => [c.action, h("code", null, c.address)]),
    section("Adopted", ["Address"], run.adopted, (address) => [h("code", null, address)]),
    section("No longer in doubt", ["Address"], run.settled, (address) => [h("code", null, address)]),
    section("Attempts", ["", "Took", "Waiting", "Init", "Plan", "Apply", "In provider calls", "Result"], run.attempts, (a, i) => [
      i + 1, took(a), seconds((a.lock_wait_seconds ?? 0) + (a.queue_wait_seconds ?? 0)),
      seconds(a.init_seconds), seconds(a.plan_seconds), seconds(a.apply_seconds), seconds(a.provider_call_seconds),
      a.error ? [h("code", null, a.error.code), " ", a.error.message] : "succeeded",
    ]),
    section("Providers", ["Provider", "Version", "Hosted", "Calls", "Waited for a limit"], run.provider_use, (p) => [
      h("code", null, p.address), p.version, p.hosted ? "yes" : `no: ${p.reason}`, p.hosted && `${p.calls ?? 0}`, p.hosted && seconds(p.limit_wait_seconds),
    ]),
  ];
}
