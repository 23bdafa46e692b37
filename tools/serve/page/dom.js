// Makes the page's nodes. Text only ever becomes a text node, and never markup.

export const $ = (id) => document.getElementById(id);

// U+202D and U+202E force an order on letters, and could make "12" read as "21".
const DIRECTION_OVERRIDES = /[\u202d\u202e]/g;

// `children` are nodes or strings.
export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) {
    made.append(typeof child === "string" ? child.replace(DIRECTION_OVERRIDES, "") : child);
  }
  return made;
}

// An element whose own text decides whether it runs from the left or from the right.
export const block = (tag, children, className = "") =>
  element(tag, children, { className, dir: "auto" });

export function button(label, action) {
  const made = element("button", [label], { type: "button" });
  made.addEventListener("click", action);
  return made;
}

const DEEPEST_ITEM = 3;

// Adds an item to the list that ends `blocks`, or starts a list. A number is shown as it was
// written, since the browser's own count could differ from the text's.
export function addListItem(blocks, { indent, marker }, children) {
  const isNumbered = /\d/.test(marker);
  const tag = isNumbered ? "ol" : "ul";
  if (blocks.at(-1)?.localName !== tag) blocks.push(block(tag));
  const item = element("li", [element("span", children)]);
  item.dataset.marker = isNumbered ? marker : "•";
  item.style.setProperty("--depth", Math.min(Math.floor(indent.length / 2), DEEPEST_ITEM));
  blocks.at(-1).append(item);
}
