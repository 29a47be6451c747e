// What a task sees in Consul, and what it keeps back.

import { h } from "./dom.js";
import { clock } from "./format.js";
import { code, link, notice, quiet, section, standingBadge, table, whyHref } from "./parts.js";

const maxRows = 300;

function listing(id, title, items, headings, cells) {
  return section(id, `${title} (${items.length})`,
    items.length > 0 && table(headings, items.slice(0, maxRows), cells),
    items.length > maxRows && quiet(`The first ${maxRows} are shown.`));
}

const why = (text) => link(whyHref(text), text);

export function standings(instances) {
  return instances && listing("standings", "Not applied as Consul has them", instances, ["Instance", "Address", "Standing", "Why", "Until"],
    (s) => [why(s.id), s.endpoint, standingBadge(s.standing), s.reason, clock(s.until)]);
}

export function inputs({ inputs: seen, error }) {
  if (error) return section("unseen", "What it sees", notice(null, "warn", h("p", null, error.message)));
  const variable = (name, title, headings, cells) => seen[name] && listing(name, title, Object.entries(seen[name]), headings, cells);
  return [
    variable("services", "Instances", ["Service", "ID", "Address", "Node", "Health", "Tags"],
      ([, i]) => [i.name, why(i.id), `${i.address}:${i.port}`, i.node, i.status, i.tags.join(", ")]),
    variable("catalog_services", "Services in the catalog", ["Name", "Tags"], ([service, tags]) => [service, tags.join(", ")]),
    variable("consul_kv", "Keys", ["Key", "Value"], ([key, value]) => [key, code(value.length > 500 ? `${value.slice(0, 500)}…` : value)]),
    variable("nodes", "Nodes", ["Name", "Address", "Datacenter"], ([name, node]) => [name, node.address, node.datacenter]),
    variable("intentions", "Intentions", ["From and to", "Action"], ([name, intention]) => [name, intention.action]),
  ];
}
