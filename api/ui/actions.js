// Buttons that ask something of the daemon, and the messages that say what came of it.

import { Refusal } from "./api.js";
import { h, render, submitted } from "./dom.js";

// These have a key for each button of each subject.
const underWay = new Set(), planning = new Set();
const keyOf = (id, subject) => `${id} ${subject}`;

// outcomeOfError gives the [text, tone] of a request that has failed.
export const outcomeOfError = (error) => [error instanceof Refusal ? `That failed: ${error.message}` : "No answer came, so it may or may not have been done.", "bad"];

// act carries out one request at a time for each ID and subject. request gives the [text, tone] of its outcome.
async function act(app, id, subject, request) {
  const key = keyOf(id, subject);
  if (underWay.has(key)) return;
  underWay.add(key);
  app.redraw();
  const message = document.getElementById("messages").appendChild(h("div"));
  const say = (text, tone) => render(message, h("div", { class: `notice ${tone}` },
    h("p", null, h("strong", null, subject), ": ", text),
    h("button", { "aria-label": "Dismiss", onclick: () => message.remove() }, "×")));

  say("Asked. Waiting for the result…", "busy");
  const [text, tone] = await request().catch(outcomeOfError);
  say(text, tone);
  if (tone !== "good") document.getElementById("messages").append(message); // even if it was dismissed meanwhile
  setTimeout(() => message.remove(), tone === "good" ? 6000 : 20000);
  await app.refresh();
  underWay.delete(key);
  app.redraw();
}

// once ignores the second click of a double click, which may land on whatever has taken the first one's place.
export const once = (handle) => (event) => event.detail > 1 || handle();

// button is there only for a role that may use it. It asks first if it has a question, or if preview gives something to show.
// A survey fills the question in while it is open, and the answer can't be yes until that is done.
// The question may have fields, whose values request is given by their names.
export function button(app, { id, label, subject, request, question, preview, survey, fields, primary }) {
  const key = keyOf(id, subject), isOff = () => app.stale || underWay.has(key) || planning.has(key);
  async function press() {
    if (isOff()) return;
    planning.add(key);
    app.redraw();
    const shown = await preview?.();
    planning.delete(key);
    app.redraw();
    const values = question || shown ? await confirm({ subject, label, question, shown, survey, fields }) : {};
    if (values) act(app, id, subject, () => request(values));
  }
  return app.mayOperate && h("button", { id, class: primary && "primary", "aria-disabled": isOff() && "true", onclick: once(press) },
    preview && planning.has(key) ? "Planning…" : label);
}

// confirm gives the values of the fields, or null if the answer is no.
function confirm({ subject, label, question, shown, survey, fields }) {
  let values = null;
  const agree = (entered) => {
    values = entered;
    dialog.close();
  };
  const ignoreSecondClick = (event) => {
    if (event.detail > 1) event.preventDefault();
  };
  const found = h("div", null, shown);
  const yes = h("button", { id: "confirm", class: "primary", disabled: Boolean(survey), onclick: ignoreSecondClick }, label);
  const dialog = h("dialog", { class: "card", "aria-label": subject }, h("strong", null, subject), h("p", null, question), found,
    h("form", { onsubmit: submitted(agree) }, fields && h("p", { class: "actions" }, fields()), h("p", { class: "actions" },
      h("button", { id: "back", type: "button", autofocus: !fields, onclick: once(() => dialog.close()) }, "Go back"), yes)));
  document.body.appendChild(dialog).showModal();
  survey?.(found).then(() => { yes.disabled = false; });
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(values);
  }));
}

// Only a freeze or a pause can be overridden.
export const overridable = (task) => ["frozen", "paused"].includes(task.gate?.code);

export const despite = (task) => overridable(task) && `This overrides all that holds the task: ${task.gate.reason}.`;

// overrideOf gives the parameters that pass what despite has named, and no freeze or pause that has come since.
export const overrideOf = (task) => new URLSearchParams([["override", overridable(task)], ...(task.gate?.causes ?? (overridable(task) ? [{ id: "none" }] : [])).map((cause) => ["only", cause.id])]);
