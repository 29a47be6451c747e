// Everything is built from elements and text nodes. No string is ever read as HTML.

export function h(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// live returns an element that is drawn again only when its data changes, so
// that an update takes away neither the focus nor a selection.
export function live(element, draw) {
  let drawn;
  element.show = (...data) => {
    const signature = JSON.stringify(data);
    if (signature === drawn) return;
    drawn = signature;
    keepingFocus(element, () => element.replaceChildren(...present([draw(...data)])));
  };
  return element;
}

export function keepingFocus(element, change) {
  const focused = element.contains(document.activeElement) && document.activeElement.id;
  change();
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

export function table(headings, rows) {
  return h("div", { class: "scroll", tabindex: 0 },
    h("table", null,
      h("thead", null, h("tr", null, headings.map((text) => h("th", { scope: "col" }, text)))),
      h("tbody", null, rows.map((cells) => h("tr", null, cells.map((cell) => h("td", null, cell)))))));
}

// terms fills a description list, and leaves out the terms that have no value.
export const terms = (pairs) => pairs.filter(([, value]) => value).map(([term, value]) => h("div", null, h("dt", null, term), h("dd", null, value)));

export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

export function span(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

// time shows a moment as a distance from now, which tick keeps current.
export function time(moment, pattern = "% ago") {
  if (!moment) return h("span", { class: "quiet" }, "–");
  const element = h("time", { datetime: moment, title: new Date(moment).toString(), "data-pattern": pattern });
  refresh(element);
  return element;
}

function refresh(element) {
  const text = element.dataset.pattern.replace("%", span(Math.abs(Date.now() - Date.parse(element.dateTime)) / 1000));
  if (element.textContent !== text) element.textContent = text;
}

export const tick = () => document.querySelectorAll("time[data-pattern]").forEach(refresh);
