// What the pages have in common.

import { condition } from "./condition.js";
import { h } from "./dom.js";
import { clock } from "./format.js";

export const tones = { succeeded: "good", failed: "bad", interrupted: "warn", held: "warn", running: "busy" };

export const taskHref = (name) => `#/tasks/${encodeURIComponent(name)}`;
export const runHref = (name, id) => `${taskHref(name)}/runs/${encodeURIComponent(id)}`;
export const whyHref = (q) => `#/why?${new URLSearchParams({ q })}`;
export const filterHref = (q) => `#/?${new URLSearchParams({ q })}`;

export const link = (href, ...text) => h("a", { href }, text);
export const taskLink = (name) => link(taskHref(name), name);
export const code = (text) => text && h("code", null, text);
export const quiet = (...text) => h("p", { class: "quiet" }, text);
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);
export const conditionBadge = (task) => badge(condition(task).word, condition(task).tone);
export const commas = (items) => items?.length > 0 && items.map((item, i) => [i > 0 && ", ", item]);
export const notice = (id, tone, ...children) => h("div", { id, class: `notice ${tone}` }, children);
export const section = (id, title, ...children) => h("section", { id }, h("h2", null, title), children);

// table has a row of cells for each item. A row with an ID keeps its place in view when others come.
export function table(headings, items, cells, idOf = () => null) {
  return h("div", { class: "scroll", tabindex: 0 },
    h("table", null,
      h("thead", null, h("tr", null, headings.map((text) => h("th", { scope: "col" }, text)))),
      h("tbody", null, items.map((item, i) => h("tr", { id: idOf(item) }, cells(item, i).map((cell, j) => h("td", { "data-label": headings[j] }, cell)))))));
}

// facts leaves out the terms that have no value.
export function facts(pairs) {
  return h("dl", { class: "facts" }, pairs.filter(([, value]) => value).map(([term, value]) => h("div", null, h("dt", null, term), h("dd", null, value))));
}

// diagnosis can link to the log of the error's run. buttons has the label of each button on the page, by the command that does the same.
export function diagnosis(id, error, { tone = "bad", log, buttons } = {}) {
  return notice(id, tone,
    h("p", null, code(error.code), " ", h("strong", null, error.message)),
    error.evidence && h("ul", null, error.evidence.map((line) => h("li", null, line))),
    error.advice && h("p", { class: "advice" }, advice(error.advice, buttons)),
    log && h("p", null, h("a", { id: `${id}-log`, href: log }, "The run's log")));
}

function advice(text, buttons) {
  const parts = text.split("`"), isQuoted = (i) => i % 2 === 1 && i < parts.length - 1;
  return parts.map((part, i) => {
    if (isQuoted(i)) return buttons?.has(part) ? h("strong", null, buttons.get(part)) : code(part);
    return buttons?.has(parts[i + 1]) ? part.replace(/\b(run|use) $/, "press ").replace(/\b(Run|Use) $/, "Press ") : part;
  });
}

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

// causeText tells of one freeze or pause. A freeze's reason has its end, and a pause's begins with a name.
export function causeText(cause) {
  if (cause.code === "paused") return [`${cause.reason}.`, cause.until && [" It ends ", clock(cause.until), "."]];
  return [sentence(cause.reason), cause.allows && ` It lets ${cause.allows.join(" and ")} through.`];
}

// gateText has a line for each freeze and pause, and says what is left of that which they let through.
export function gateText(gate) {
  const causes = gate.causes ?? [gate], narrowed = causes.some((cause) => cause.allows?.length > (gate.allows?.length ?? 0));
  return [
    causes.map((cause) => h("span", { class: "cause" }, causeText(cause))),
    narrowed && h("strong", null, `For this task, ${gate.allows ? `only ${gate.allows[0]} go` : "nothing goes"} through now.`),
  ];
}

export const presenceBadge = (presence) => badge(presence, { live: "good", draining: "busy", unsure: "warn", absent: "off" }[presence]);
const standingBadge = (kind) => badge(kind, { quarantined: "bad", gated: "warn" }[kind] ?? "busy");

export const standingText = (task, s) => [
  standingBadge(s.standing), " ", s.reason, s.until && [", until ", clock(s.until)], s.run && [" (", link(runHref(task, s.run), "the run that failed"), ")"],
];
