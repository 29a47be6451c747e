// The order between tasks, from left to right. A set is one box.

import { condition, tally } from "./condition.js";
import { h, svg } from "./dom.js";
import { filterHref, quiet, section, taskHref } from "./parts.js";

const box = { width: 190, height: 44, gapX: 56, gapY: 12 }, mostBoxes = 60, longestText = 25;

export function orderDrawing(tasks) {
  const boxes = boxesOf(tasks);
  if (!boxes.size) return null;
  if (boxes.size > mostBoxes) return section("order", "Order", quiet("Too many tasks depend on each other to be drawn. Search for one, to see those that run after it."));

  const depthOf = (b) => b.depth ??= Math.max(-1, ...b.after.map((name) => depthOf(boxes.get(name)))) + 1;
  const rows = [];
  for (const b of [...boxes.values()].sort((a, b) => a.label.localeCompare(b.label))) {
    rows[depthOf(b)] = (rows[b.depth] ?? 0) + 1;
    Object.assign(b, { x: 1 + b.depth * (box.width + box.gapX), y: 1 + (rows[b.depth] - 1) * (box.height + box.gapY) });
  }
  const width = rows.length * (box.width + box.gapX) - box.gapX + 2, height = Math.max(...rows) * (box.height + box.gapY) - box.gapY + 2;
  return section("order", "Order", h("div", { class: "scroll" },
    svg("svg", { class: "order", width, height, viewBox: `0 0 ${width} ${height}` },
      [...boxes.values()].map((b) => b.after.map((name) => arrow(boxes.get(name), b))),
      [...boxes.values()].map(draw))),
  quiet("A task adds an instance before those to its right do, and removes it after them."));
}

// boxesOf has those that are linked, by a name that only a task's can equal.
function boxesOf(tasks) {
  const names = new Set(tasks.map((task) => task.task_name)), needed = new Set(tasks.flatMap((task) => task.depends_on ?? []));
  const linked = tasks.filter((task) => task.depends_on?.some((name) => names.has(name)) || needed.has(task.task_name));
  return new Map([...Map.groupBy(linked, (task) => (task.set ? `set ${task.set}` : task.task_name))].map(([label, members]) => [label, {
    label, members, after: (members[0].depends_on ?? []).filter((name) => names.has(name)),
  }]));
}

function arrow(from, to) {
  const [x1, y1, x2, y2] = [from.x + box.width, from.y + box.height / 2, to.x, to.y + box.height / 2], bend = x2 - box.gapX / 2;
  return svg("path", { d: `M${x1} ${y1}C${bend} ${y1} ${bend} ${y2} ${x2} ${y2}m-7 -4l7 4l-7 4` });
}

// draw takes the tone of the first member, which is the worst.
function draw({ label, members, after, x, y }) {
  const [worst] = members, state = worst.set ? tally(members) : condition(worst).word;
  const shortened = (text) => (text.length > longestText ? `${text.slice(0, longestText - 1)}…` : text);
  const whole = `${label}: ${state}${after.length ? `; after ${after.join(", ")}` : ""}`;
  return svg("a", { href: worst.set ? filterHref(worst.set) : taskHref(label), class: condition(worst).tone, "aria-label": whole },
    svg("title", null, whole),
    svg("rect", { x, y, width: box.width, height: box.height, rx: 6 }),
    svg("text", { x: x + 10, y: y + 18 }, shortened(label)),
    svg("text", { x: x + 10, y: y + 35, class: "state" }, shortened(state)));
}
