// DOM helpers. Text from the evidence is inserted only as text nodes, never as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const createLabel = (className, text) => createElement("span", { className }, text);

export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== (text ?? "")) element.textContent = text ?? "";
  if (element.tagName === "P") element.hidden = !text;
}

// An element whose click runs the action `name` with `value`.
export function createActionElement(tag, name, value, properties, ...children) {
  const element = createElement(tag, properties, ...children);
  Object.assign(element.dataset, { action: name, value });
  return element;
}

// Replaces only on change: an element that is replaced between mousedown and mouseup loses the click.
export function updateChildren(container, ...children) {
  const elements = children.filter(Boolean);
  if (elements.map((element) => element.outerHTML).join("") !== container.innerHTML) container.replaceChildren(...elements);
}
