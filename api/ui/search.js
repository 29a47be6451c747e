// Finds tasks by whole words, so that "web" is not "webhook".

import { get } from "./api.js";
import { causeWord } from "./causes.js";
import { condition } from "./condition.js";
import { labelsOf } from "./format.js";

function termsOf(task) {
  return [
    task.task_name, task.task_name.split(/[-_]+/), task.services, task.set, labelsOf(task.labels), Object.values(task.labels ?? {}),
    condition(task).word.split(" "), task.phase, task.error?.code, task.owner, Object.keys(task.standings ?? {}),
    causeWord(task), task.depends_on?.map((name) => `after:${name}`), task.depends_on,
  ].flat().filter(Boolean).map((term) => term.toLowerCase());
}

export const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);

// lookUp asks the daemon which tasks have an instance, address, node or service that each word names.
export async function lookUp(words) {
  const answers = await Promise.all(words.map((q) => get(`instances?${new URLSearchParams({ q, limit: 1 })}`)));
  return new Map(words.map((word, i) => [word, new Set(answers[i].tasks)]));
}

// search goes by parts of words only if no task has the whole ones, and says so.
export function search(tasks, words, lookedUp) {
  const matching = (matches) => tasks.filter((task) => {
    const terms = termsOf(task);
    return words.every((word) => lookedUp.get(word)?.has(task.task_name) || terms.some((term) => matches(term, word)));
  });
  const exact = words.length ? matching((term, word) => term === word) : tasks;
  return exact.length ? { found: exact } : { found: matching((term, word) => term.includes(word)), loosely: true };
}
