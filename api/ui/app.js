// Chooses the page from the address, and keeps it up to date.
//
// A page is { title, load, view, leave }. load fetches its data, and view draws all of it anew.

import { get, Refusal, signedIn, signIn, signOut } from "./api.js";
import { auditPage } from "./audit.js";
import { h, render, submitted } from "./dom.js";
import { count, labelsOf } from "./format.js";
import { overview } from "./overview.js";
import { badge, link, notice } from "./parts.js";
import { runPage } from "./run.js";
import { taskPage } from "./task.js";
import { whyPage } from "./why.js";

const interval = 1500;
const screen = document.getElementById("screen");
let page, problem, lastHeard, timer, round = 0, loading = Promise.resolve();

const lost = () => problem && !(problem instanceof Refusal);
const locked = () => problem?.status === 401;

// app is what a page may use.
const app = {
  overall: null, // the answer of /v1/status
  get mayOperate() { return ["operate", "admin"].includes(this.overall.role); },
  get stale() { return Boolean(problem); },
  redraw,
  refresh,
};

function pageAt(address) {
  const [path, search] = address.split("?");
  const [, section, name, , run] = path.split("/").map(decode), query = new URLSearchParams(search);
  if (section === "why") return whyPage(query);
  if (section === "audit") return auditPage(query);
  if (section !== "tasks" || !name) return overview(app, query);
  return run ? runPage(app, name, run) : taskPage(app, name);
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function navigate() {
  page?.leave?.();
  page = pageAt(location.hash.slice(1));
  document.title = `${page.title} · Lockstep`;
  document.getElementById("page")?.replaceChildren();
  document.getElementById("page")?.focus({ preventScroll: true });
  loading = Promise.resolve();
  // A page is empty until its data has come, so the browser can't bring its place back.
  const place = history.state?.scrollY ?? 0, opened = page;
  refresh().then(() => page === opened && place && scrollTo(0, place));
}

// refresh waits for the one before it, so that an old answer never replaces a newer.
function refresh() {
  clearTimeout(timer);
  const mine = ++round;
  loading = loading.then(async () => {
    if (mine !== round) return;
    const [overall, loaded] = await Promise.allSettled([get("status"), page.load()]);
    if (mine !== round) return;
    app.overall = overall.value ?? app.overall;
    problem = overall.reason ?? loaded.reason;
    if (!problem) lastHeard = new Date();
    if (!locked()) timer = setTimeout(refresh, document.hidden ? 10 * interval : interval); // each refusal goes into the audit
    redraw();
  });
  return loading;
}

function redraw() {
  const asking = document.getElementById("token");
  render(screen, header(), locked() ? signInForm() : [
    problem && notice("problem", "bad", h("p", { role: "alert" },
      lost() ? `Lost the daemon. What is shown is from ${lastHeard?.toLocaleTimeString() ?? "before"}. Trying again.` : problem.message)),
    h("main", { id: "page", tabindex: -1, class: problem && "stale" }, app.overall && page.view()),
  ]);
  if (!asking) document.getElementById("token")?.focus();
}

function header() {
  const overall = !locked() && !lost() && app.overall;
  const leave = () => {
    signOut();
    location.reload();
  };
  return h("header", null,
    h("a", { class: "brand", href: "#/" }, h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "Lockstep"),
    h("nav", { class: "actions" }, link("#/", "Tasks"), link("#/why", "Why"), link("#/audit", "Audit")),
    h("span", { id: "about", class: "quiet" }, overall && `${overall.version} with ${overall.engine}`),
    h("span", { id: "session", class: "actions" },
      overall && consulBadge(overall),
      signedIn() && !locked() && h("button", { id: "sign-out", onclick: leave }, "Sign out", overall && ` (${[overall.role, overall.labels && `only ${labelsOf(overall.labels).join(", ")}`].filter(Boolean).join(", ")})`)));
}

function consulBadge({ consul_error: error, consul_failures: failures }) {
  if (error) return badge(`Consul: ${error.message}`, "bad");
  return failures ? badge(`Consul has failed ${count(failures, "task")}`, "warn") : badge("Consul is healthy", "good");
}

let tokenProblem;

function signInForm() {
  const submit = ({ token }) => {
    document.getElementById("token").value = "";
    try {
      tokenProblem = null;
      signIn(token);
      refresh();
    } catch (error) {
      tokenProblem = error.message;
      redraw();
    }
  };
  const wrong = tokenProblem ?? (signedIn() && "The daemon does not take that token.");
  return h("form", { id: "login", class: "card", onsubmit: submitted(submit) },
    h("label", { for: "token" }, "This daemon needs an API token."),
    h("input", { id: "token", name: "token", type: "password", autocomplete: "off", required: true }),
    wrong && notice("wrong", "bad", h("p", { role: "alert" }, wrong)),
    h("button", null, "Sign in"));
}

addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key === "/" && filter && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    filter.focus();
  }
});
addEventListener("click", () => history.replaceState({ ...history.state, scrollY }, ""), { capture: true });
addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => locked() || refresh());
navigate();
