// Times and numbers, as text.

import { h } from "./dom.js";

export function span(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

const clockFormat = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export const clock = (moment) => moment && h("time", { datetime: moment }, clockFormat.format(new Date(moment)));

// distance shows how far a moment is from now, in place of a pattern's %.
export function distance(moment, pattern = "% ago") {
  if (!moment) return null;
  const text = pattern.replace("%", span(Math.abs(Date.now() - Date.parse(moment)) / 1000));
  return h("time", { datetime: moment, title: clockFormat.format(new Date(moment)) }, text);
}

export const seconds = (run) => ((run.end_time ? Date.parse(run.end_time) : Date.now()) - Date.parse(run.start_time)) / 1000;

export function took(run) {
  const length = seconds(run) < 60 ? `${seconds(run).toFixed(1)} s` : span(seconds(run));
  return run.trigger?.kind === "recovered" ? `at least ${length}` : length; // nobody saw its end
}

export const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

// counts is empty if there are none.
export function counts(c) {
  const others = ["forget", "import", "move", "invoke"].filter((action) => c[action]).map((action) => `, ${c[action]} to ${action}`).join("");
  return c.add + c.change + c.destroy || others ? `+${c.add} ~${c.change} −${c.destroy}${others}` : "";
}

// changesOf says "no changes" only of a run that has found none to make.
export function changesOf(run) {
  return counts(run.counts) || { succeeded: "no changes", running: "in progress", held: "not applied" }[run.result] || "none finished";
}

export const labelsOf = (labels) => Object.entries(labels ?? {}).map(([name, value]) => `${name}=${value}`);
