import { get } from "./api.js";
import { h, submitted } from "./dom.js";
import { clock, count } from "./format.js";
import { badge, code, commas, link, notice, quiet, runHref, standingText, taskLink, whyHref } from "./parts.js";

const moves = { came: ["came", "good"], found: ["was found", "good"], changed: ["changed", "busy"], draining: ["began to drain", "warn"], kept: ["was kept live for its drain", "warn"], left: ["left", "off"] };

export function whyPage(query) {
  const q = query.get("q")?.trim() ?? "";
  let answer;
  return {
    title: `Why ${q}`,
    view: () => [
      h("h1", null, "Why is it here?"),
      h("form", { class: "actions", onsubmit: submitted((fields) => location.assign(whyHref(fields.q))) },
        h("input", { id: "filter", name: "q", type: "search", value: q, required: true, "aria-label": "What to look for", placeholder: "Address, instance, service or node" }),
        h("button", null, "Look up")),
      answer?.unanswered && notice("unanswered", "warn", h("p", null, `No answer came from ${answer.unanswered.join(", ")}, so this goes by the history for their tasks.`)),
      answer?.silent && notice("silent", "warn", h("p", null, "No member answers for ", commas(answer.silent.map(taskLink)), ", so it is not known what they have now.")),
      answer?.watching && h("p", { id: "watching" }, `These tasks watch for a service ${q}, and have no instance of it: `, commas(answer.watching.map(taskLink))),
      answer?.instances.length === 0 && !answer.watching && !answer.silent && quiet(`No task has or had ${q}. It must be a whole address, ID or name.`),
      answer?.instances.map(story),
      answer?.omitted && quiet(`${count(answer.omitted, "more instance")} left out; ask for one by its ID or address.`),
    ],
    async load() {
      if (q) answer = await get(`instances?${new URLSearchParams({ q })}`);
    },
  };
}

function stateOf(s) {
  if (s.orphaned) return ["left behind by a task that no longer exists", "bad"];
  if (s.on_device === "unsure") return ["unsure", "warn"];
  if (s.applied && s.leaving) return [`${s.on_device}, and gone from Consul`, "warn"];
  if (s.applied) return s.pending || s.standing ? ["applied, but not as Consul has it", "warn"] : ["applied", "good"];
  return s.standing || s.pending ? ["not applied yet", "warn"] : ["gone", "off"];
}

function story(s) {
  const [word, tone] = stateOf(s);
  return h("section", { id: `story-${s.task}-${s.key}` },
    h("h2", { class: "title" }, h("span", null, s.id || s.service, s.endpoint && [` (${s.service}) at `, code(s.endpoint)], " in ", taskLink(s.task)), badge(word, tone)),
    h("ol", { class: "timeline" },
      s.events.map((event) => h("li", { class: moves[event.what][1] },
        clock(event.time), " ", h("strong", null, moves[event.what][0]), event.was && [" from ", code(event.was), " to"], " ", code(event.endpoint),
        ", in ", link(runHref(s.task, event.run), "this run"), event.interrupted && ", which was killed and may not have got that far", event.by && `, asked for by ${event.by}`, event.approved_by && `, approved by ${event.approved_by}`)),
      s.in_consul && s.in_consul !== s.endpoint && h("li", { class: "warn" }, "Consul now has it at ", code(s.in_consul)),
      s.cause && h("li", { class: "warn" }, "The task is not in step: ", s.cause),
      s.standing && h("li", { class: "warn" }, "Now ", standingText(s.task, s.standing))));
}
