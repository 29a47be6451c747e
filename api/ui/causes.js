// Tasks that have one cause, so that two hundred failures read as one.

import { h } from "./dom.js";
import { count } from "./format.js";
import { code, filterHref, link, notice } from "./parts.js";

// causeOf leaves out of a task's error what differs between tasks: its name, its resource's address, and numbers that stand alone.
function causeOf({ enabled, error, task_name: name, services }) {
  if (!enabled || !error) return null;
  const own = [error.address, name, ...services].filter(Boolean);
  return `${error.code} ${own.reduce((text, word) => text.replaceAll(word, ""), error.message).replace(/(?<=^|\s)\d+(?=\s|,|$)/g, "")}`;
}

// causeWord is a word that the search finds each task with that cause by, and no other.
export function causeWord(task) {
  const cause = causeOf(task);
  return cause && `cause:${[...cause].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) >>> 0, 0).toString(36)}`;
}

export function causes(tasks) {
  return [...Map.groupBy(tasks, causeWord)].filter(([word, some]) => word && some.length > 1).map(([word, some]) => {
    const { error, task_name: name } = some[0];
    return notice(word, some[0].hold ? "warn" : "bad", h("p", null,
      link(filterHref(word), h("strong", null, count(some.length, "task"))), " have one cause, ", code(error.code), `. For ${name}: ${error.message}`));
  });
}
