// Chooses the page from the address, and keeps it up to date.

import { get, Refusal, signIn } from "./api.js";
import { badge, h, live, tick } from "./dom.js";
import { overview } from "./overview.js";
import { runPage } from "./run.js";
import { taskPage } from "./task.js";

const interval = 1500;
const [main, lost, login, about, consul] = ["page", "lost", "login", "about", "consul"].map((id) => document.getElementById(id));
live(consul, (error) => (error ? badge(`Consul: ${error.message}`, "bad") : badge("Consul is healthy", "good")));
let page, timer, lastHeard, round = 0;

function navigate(event) {
  const [path, query] = location.hash.slice(1).split("?");
  const [, section, name, , run] = path.split("/").map(decode);
  page?.leave?.();
  if (section !== "tasks" || !name) page = overview(new URLSearchParams(query));
  else page = run ? runPage(name, run) : taskPage(name, update);
  document.title = `${page.title} · Lockstep`;
  main.replaceChildren(...page.elements);
  if (event) main.focus({ preventScroll: true });
  update();
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

async function update() {
  clearTimeout(timer);
  const mine = ++round;
  const [overall, shown] = await Promise.allSettled([get("status"), page.update()]);
  if (mine !== round) return;
  if (overall.value) {
    about.textContent = `${overall.value.version} with ${overall.value.engine}`;
    consul.show(overall.value.consul_error);
  }
  report(overall.reason ?? shown.reason);
  tick();
  timer = setTimeout(update, document.hidden ? 10 * interval : interval);
}

function report(error) {
  const needsToken = error?.status === 401, gone = error && !(error instanceof Refusal);
  if (needsToken && login.hidden) {
    login.hidden = false;
    login.elements.token.focus();
  }
  login.hidden = !needsToken;
  main.hidden = needsToken;
  consul.hidden = Boolean(gone) || needsToken;
  main.classList.toggle("stale", Boolean(gone));
  lost.hidden = !error || (needsToken && !sessionStorage.length);
  if (!error) lastHeard = new Date();
  const text = gone ? `Lost the daemon. What is shown is from ${lastHeard?.toLocaleTimeString() ?? "before"}. Trying again.` : error?.message ?? "";
  if (lost.textContent !== text) lost.replaceChildren(h("span", null, text));
}

login.addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(login.elements.token.value);
  login.reset();
  update();
});
addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key === "/" && filter && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    filter.focus();
  }
});
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", update);
navigate();
