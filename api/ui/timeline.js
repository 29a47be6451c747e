// A task's instances against its runs, so that a rolling deploy is one picture.

import { h, svg } from "./dom.js";
import { clock, count, took } from "./format.js";
import { link, quiet, runHref, section, tones, whyHref } from "./parts.js";

const width = 1000, height = 16, mostLanes = 60;

// Each state has its own height too, for those who can't tell the colours apart.
const looks = { waiting: ["busy", 3], live: ["good", 14], draining: ["warn", 7], unsure: ["bad", 10] };

export function timeline(name, past, placements, runs) {
  const now = Date.now(), lanes = withThePresent(past.lanes, placements, now);
  if (!lanes.length) return null;
  const start = Math.min(...lanes.flatMap((lane) => lane.spans).map((span) => span.from ?? now));
  const shownRuns = runs.map((run) => ({ run, from: Date.parse(run.start_time), to: Date.parse(run.end_time) || now })).filter(({ to }) => to >= start);
  const x = axis([now, ...shownRuns.flatMap(({ from, to }) => [from, to]), ...lanes.flatMap((lane) => lane.spans.map((span) => span.from ?? now))]);
  const ends = shownRuns.map(({ to }) => svg("line", { x1: x(to), x2: x(to), y1: 0, y2: height }));
  const track = (label, ...shapes) => svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", role: "img", "aria-label": label }, ends.map((line) => line.cloneNode()), shapes);
  const bar = (from, to, tone, tall, title, run) => {
    const shape = svg("rect", { class: tone, x: x(from), width: Math.max(x(to) - x(from), 3), y: (height - tall) / 2, height: tall }, svg("title", null, title));
    return run ? svg("a", { href: runHref(name, run), tabindex: -1 }, shape) : shape;
  };

  const steady = placements.filter((p) => !lanes.some((lane) => lane.key === p.key)).length;
  const omitted = (past.omitted ?? 0) + Math.max(lanes.length - mostLanes, 0);
  return section("timeline", "Timeline", h("figure", null,
    h("div", { class: "lanes" },
      h("strong", null, "runs"),
      track(count(shownRuns.length, "run"), shownRuns.map(({ run, from, to }) =>
        bar(from, to, tones[run.result], run.result === "succeeded" ? 8 : 14, `${run.result} in ${took(run)}`, run.id))),
      lanes.slice(-mostLanes).map(({ key, id, spans }) => [
        link(whyHref(id || key), id || key),
        track(`${id}: ${spans.map((span) => span.state).join(", then ")}`, spans.map((span, i) =>
          looks[span.state] && bar(span.from, spans[i + 1]?.from ?? Infinity, ...looks[span.state], describe(span), span.run))),
      ])),
    h("figcaption", { class: "quiet actions" },
      Object.entries(looks).map(([state, [tone, tall]]) => h("span", null,
        svg("svg", { class: "key", viewBox: `0 0 ${height} ${height}`, "aria-hidden": "true" }, svg("rect", { class: tone, width: height, y: (height - tall) / 2, height: tall })), " ", state)),
      h("span", null, "From ", clock(new Date(start).toISOString()), " to now, with long stretches shortened."))),
  (steady > 0 || omitted > 0) && quiet(`Only the latest moves are drawn. The task has ${count(steady, "other instance")} now.`));
}

const describe = (span) => `${span.state}${span.from ? ` from ${new Date(span.from).toLocaleString()}` : ""}`;

// withThePresent ends each lane as its device has it now, and adds one for each instance that waits.
function withThePresent(past, placements, now) {
  const lanes = new Map(past.map((lane) => [lane.key, { ...lane, spans: lane.spans.map((span) => ({ ...span, from: Date.parse(span.from) || null })) }]));
  for (const p of placements) {
    const state = p.on_device === "absent" ? p.in_consul && "waiting" : p.on_device;
    if (!lanes.has(p.key) && state && p.pending) lanes.set(p.key, { key: p.key, id: p.id, spans: state === "waiting" ? [] : [{ state, from: null }] });
    const spans = lanes.get(p.key)?.spans;
    if (spans && state && spans.at(-1)?.state !== state) spans.push({ state, from: now });
  }
  return [...lanes.values()];
}

// axis places moments in their order. A stretch grows with the logarithm of its length, so that a
// deploy of seconds can be read beside a week of rest. There is a margin for the time before and after.
function axis(moments) {
  const margin = 40, sorted = [...new Set(moments)].sort((a, b) => a - b), offsets = new Map();
  let length = 0;
  sorted.forEach((moment, i) => offsets.set(moment, length += Math.log1p((moment - (sorted[i - 1] ?? moment)) / 1000)));
  return (moment) => {
    if (!offsets.has(moment)) return moment ? width : 0;
    return Math.round(margin + (width - 2 * margin) * offsets.get(moment) / (length || 1));
  };
}
