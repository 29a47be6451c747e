// A task's runs.

import { h, svg } from "./dom.js";
import { changesOf, distance, seconds, took } from "./format.js";
import { badge, code, quiet, runHref, section, table, tones } from "./parts.js";

export function history(name, runs) {
  return section("runs", "Runs", chart(name, runs), runs.length > 0 && table(["Started", "Result", "Trigger", "Changes", "Took", "Attempts", "Code"], runs, (run) => [
    h("a", { id: `run-${run.id}`, href: runHref(name, run.id) }, distance(run.start_time)),
    badge(run.result, tones[run.result]), trigger(run.trigger), changesOf(run), run.end_time && took(run), run.attempts.length, code(run.error?.code),
  ], (run) => `row-${run.id}`));
}

function chart(name, newestFirst) {
  const runs = newestFirst.filter((run) => run.end_time).slice(0, 60).toReversed();
  if (!runs.length) return quiet("No run has ended yet.");
  const slowest = runs.reduce((a, b) => (seconds(b) > seconds(a) ? b : a));
  return h("figure", null,
    svg("svg", { class: "chart", viewBox: "0 0 600 60", preserveAspectRatio: "none", role: "img", "aria-label": "The time that each run took" },
      runs.map((run, i) => {
        const height = Math.max(2, (60 * seconds(run)) / Math.max(seconds(slowest), 0.001));
        return svg("a", { href: runHref(name, run.id), tabindex: -1 },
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
