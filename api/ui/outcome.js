// What came of a request that causes a run.

import { get, Refusal, send, taskPath } from "./api.js";
import { changesOf } from "./format.js";

// A browser has only a few connections to a host, and a proxy cuts off one that is silent. So a long run is polled for.
const longestWait = 5000, pollEvery = 1500;

// awaitRun asks a task for a run or an approval, and gives the [text, tone] of what that run did. override is part of its query.
export async function awaitRun(name, verb, override, body) {
  const before = await statusOf(name), newest = before.current_run ?? before.events?.[0]?.id ?? "";
  const { event, error } = await send("POST", `${taskPath(name)}/${verb}?wait=true&${override}`, body, AbortSignal.timeout(longestWait)).catch((error) => ({ error }));
  if (error instanceof Refusal) throw error;
  const run = event ?? await askedRunAfter(name, newest);
  if (!run) return ["No run has come of it. The audit says whether the request was accepted.", "bad"];
  if (run.result === "succeeded") return [`The run succeeded (${changesOf(run)}).`, "good"];
  if (run.result === "held") return [`The run is held (${changesOf(run)}): ${run.error.message}`, "warn"];
  return [`The run ${run.result === "failed" ? "failed" : "was interrupted"}: ${run.error.message}`, "bad"];
}

const statusOf = async (name) => (await get(`status/${taskPath(name)}?include=events`))[name];

// askedRunAfter waits for the end of the first run after some ID that a person has asked for. It gives up on a task that stays at rest.
async function askedRunAfter(name, id) {
  for (let looksAtRest = 0; looksAtRest < 5;) {
    const task = await statusOf(name), run = task.events?.findLast((run) => run.id > id && run.trigger.by); // IDs sort by time
    if (run) return run;
    looksAtRest = task.current_run ? 0 : looksAtRest + 1;
    await new Promise((resolve) => setTimeout(resolve, pollEvery));
  }
}
