// Where a task's instances stand, and what else it sees in Consul.

import { h } from "./dom.js";
import { code, link, notice, presenceBadge, quiet, section, standingText, table, whyHref } from "./parts.js";

const maxRows = 300;

function listing(id, title, items, headings, cells) {
  return section(id, `${title} (${items.length})`,
    items.length > 0 && table(headings, items.slice(0, maxRows), cells),
    items.length > maxRows && quiet(`The first ${maxRows} are shown.`));
}

const why = (text) => link(whyHref(text), text);

const endpoint = (text) => h("span", { class: "endpoint" }, text);

// instances lists first those that the device does not have as Consul does. Health and tags come from the task's inputs.
export function instances(name, { placements, error }, services) {
  if (error) return section("instances", "Instances", notice(null, "warn", h("p", null, error.message)));
  const unsettledFirst = placements.toSorted((a, b) => Boolean(b.pending) - Boolean(a.pending));
  return listing("instances", "Instances", unsettledFirst, ["Service", "ID", "Node", "In Consul", "On the device", "Why they differ", "Tags"], (p) => [
    p.service, why(p.id), p.node,
    p.in_consul ? [endpoint(p.in_consul), " ", services[p.key]?.status] : "gone",
    [presenceBadge(p.on_device), (p.at ?? []).map((at, i) => [i ? " or " : " ", endpoint(at)])],
    p.pending && standingText(name, p.pending),
    services[p.key]?.tags.join(", "),
  ]);
}

export function inputs({ inputs: seen, error }) {
  if (error) return section("unseen", "What it sees", notice(null, "warn", h("p", null, error.message)));
  const variable = (name, title, headings, cells) => seen[name] && listing(name, title, Object.entries(seen[name]), headings, cells);
  return [
    variable("catalog_services", "Services in the catalog", ["Name", "Tags"], ([service, tags]) => [service, tags.join(", ")]),
    variable("consul_kv", "Keys", ["Key", "Value"], ([key, value]) => [key, code(value.length > 500 ? `${value.slice(0, 500)}…` : value)]),
    variable("nodes", "Nodes", ["Name", "Address", "Datacenter"], ([name, node]) => [name, node.address, node.datacenter]),
    variable("intentions", "Intentions", ["From and to", "Action"], ([name, intention]) => [name, intention.action]),
  ];
}
