// Everything is built from elements and text nodes. No string is ever read as HTML.

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const handlers = ["onclick", "oninput", "onsubmit"];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (handlers.includes(name)) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// render gives a container new children, and touches only what differs. So the focus, a selection,
// typed text and scroll positions all stay. An element with an ID only ever stands for that same ID.
export function render(container, ...children) {
  const aroundFocus = [];
  for (let node = document.activeElement; container.contains(node); node = node.parentElement) aroundFocus.push(node);
  patchChildren(container, h("div", null, children));
  // The focus goes back to an element that was moved, and from one that is gone to what was around it.
  const nearest = aroundFocus.find((node) => node.isConnected);
  if (!nearest || nearest === document.activeElement) return;
  if (nearest.tabIndex < 0) nearest.tabIndex = -1;
  nearest.focus({ preventScroll: true });
}

function patchChildren(parent, model) {
  const kindOf = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const unused = Map.groupBy(parent.childNodes, kindOf);
  const wanted = [...model.childNodes].map((node) => {
    const old = unused.get(kindOf(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const nodes of unused.values()) nodes.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, model) {
  if (node instanceof Text) {
    if (!model.data.startsWith(node.data)) node.data = model.data;
    else if (model.length > node.length) node.appendData(model.data.slice(node.length));
    return node;
  }
  for (const name of node.getAttributeNames()) {
    const isReaders = name === "open" || name === "tabindex" && node === document.activeElement; // who opens a <details>, and has the focus
    if (!model.hasAttribute(name) && !isReaders) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of handlers) node[name] = model[name];
  patchChildren(node, model);
  return node;
}

// submitted makes a form's handler, which is given the fields by their names.
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries(new FormData(event.target)));
};
