// Buttons that ask something of the daemon, and the messages that say what came of it.

import { Refusal, send } from "./api.js";
import { h, render } from "./dom.js";
import { changesOf } from "./format.js";

const underWay = new Set();

// act carries out one request at a time under each ID. request gives the [text, tone] of its outcome.
export async function act(app, id, subject, request) {
  if (underWay.has(id)) return;
  underWay.add(id);
  app.redraw();
  const message = document.getElementById("messages").appendChild(h("div"));
  const say = (text, tone) => render(message, h("div", { class: `notice ${tone}` },
    h("p", null, h("strong", null, subject), ": ", text),
    h("button", { "aria-label": "Dismiss", onclick: () => message.remove() }, "×")));

  say("Asked. Waiting for the result…", "busy");
  const [text, tone] = await request().catch((error) => [
    error instanceof Refusal ? `That failed: ${error.message}` : "No answer came, so it may or may not have been done.", "bad"]);
  say(text, tone);
  if (tone !== "good") document.getElementById("messages").append(message); // even if it was dismissed meanwhile
  setTimeout(() => message.remove(), tone === "good" ? 6000 : 20000);
  await app.refresh();
  underWay.delete(id);
  app.redraw();
}

// once ignores the second click of a double click, which may land on whatever has taken the first one's place.
export const once = (handle) => (event) => event.detail > 1 || handle();

// button is there only for a role that may use it. With a question, it asks that first.
export function button(app, { id, label, subject, request, question, primary }) {
  return app.mayOperate && h("button", {
    id, class: primary && "primary", "aria-disabled": underWay.has(id) && "true",
    onclick: once(async () => {
      if (!underWay.has(id) && (!question || await confirm(question, label))) act(app, id, subject, request);
    }),
  }, label);
}

function confirm(question, label) {
  const dialog = h("dialog", { class: "card" }, h("p", null, question), h("p", { class: "actions" },
    h("button", { id: "back", autofocus: true, onclick: once(() => dialog.close()) }, "Go back"),
    h("button", { id: "confirm", class: "primary", onclick: once(() => dialog.close("yes")) }, label)));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "yes");
  }));
}

// awaitRun makes a request that causes a run, and gives what that run did.
export async function awaitRun(path, override, body) {
  const { event: run } = await send("POST", `${path}?wait=true&override=${override}`, body);
  if (run.result === "succeeded") return [`The run succeeded (${changesOf(run)}).`, "good"];
  if (run.result === "held") return [`The run is held (${changesOf(run)}): ${run.error.message}`, "warn"];
  return [`The run ${run.result === "failed" ? "failed" : "was interrupted"}: ${run.error.message}`, "bad"];
}

// Only a freeze or a pause can be overridden.
export const overridable = (task) => ["frozen", "paused"].includes(task.gate?.code);

export const despite = (task) => overridable(task) && `This overrides a ${task.gate.code === "frozen" ? "freeze" : "pause"}: ${task.gate.reason}.`;
