// A document's own words: quotations, and the passages that a reply rests on.

import { addListItem, block, button, element } from "./dom.js";
import { word } from "./settings.js";

const ITEM = /^(?<indent> *)(?<marker>-|\d{1,9}\.) /;

// How many characters of a long passage are first shown on each side of the deciding sentence, so
// that a small screen has that sentence in view.
const CONTEXT_BEFORE = 80;
const CONTEXT_AFTER = 160;

// Plain text as paragraphs and lists. What lies between the two offsets is marked.
export function plainBlocks(text, markStart = 0, markEnd = 0) {
  const blocks = [];
  let lineStart = 0;
  for (const line of text.split("\n")) {
    const item = ITEM.exec(line);
    const start = lineStart + (item?.[0].length ?? 0);
    const end = lineStart + line.length;
    lineStart = end + 1;
    const [from, to] = [markStart, markEnd].map((at) => Math.min(Math.max(at, start), end));
    const marked = from < to ? element("mark", [text.slice(from, to)]) : "";
    const nodes = [text.slice(start, from), marked, text.slice(to, end)];
    if (item) addListItem(blocks, item.groups, nodes);
    else if (line.trim()) blocks.push(block("p", nodes));
  }
  return blocks;
}

// The server counts code points, and a string's own offsets count UTF-16 units.
function splitAtQuote({ text, quote, quote_start: start }) {
  const letters = [...text];
  return { before: letters.slice(0, start), after: letters.slice(start + [...quote].length) };
}

// Each of these two cuts between words if it can, and not at all if it would save little.
function endOf(letters) {
  if (letters.length <= 2 * CONTEXT_BEFORE) return letters.join("");
  const kept = letters.slice(-CONTEXT_BEFORE).join("");
  const firstLineEnd = kept.indexOf("\n");
  return firstLineEnd < 0 ? `… ${kept.replace(/^\S*\s/, "")}` : `…${kept.slice(firstLineEnd)}`;
}

function startOf(letters) {
  if (letters.length <= 2 * CONTEXT_AFTER) return letters.join("");
  return `${letters.slice(0, CONTEXT_AFTER).join("").replace(/\s\S*$/, "")} …`;
}

// A button that gives way to what it shows, and leaves the focus there.
function revealButton(label, reveal) {
  const made = button(label, () => {
    const shown = reveal();
    shown.tabIndex = -1;
    shown.focus({ preventScroll: true });
    made.remove();
  });
  return made;
}

function sourceCard(source) {
  const { before, after } = splitAtQuote(source);
  const around = (head, tail) =>
    plainBlocks(head + source.quote + tail, head.length, head.length + source.quote.length);
  const [head, tail] = [endOf(before), startOf(after)];
  const passage = element("div", around(head, tail), { className: "text" });
  const label = element("p", [word("source")], { className: "label" });
  if (source.heading) label.append(" · ", element("bdi", [source.file]));
  const heading = block("h3", [source.heading || source.file]);
  const card = element("section", [label, heading, passage], { className: "source" });
  if (head + source.quote + tail !== source.text) {
    const showAll = () => {
      passage.replaceChildren(...around(before.join(""), after.join("")));
      return passage;
    };
    card.append(revealButton(word("whole_passage"), showAll));
  }
  return card;
}

// The best source, and a button for the others.
export function sourceList([best, ...others]) {
  const list = element("div", [sourceCard(best)], { className: "sources" });
  const showOthers = () => {
    const cards = others.map(sourceCard);
    list.append(...cards);
    cards[0].scrollIntoView({ block: "nearest" });
    return cards[0];
  };
  if (others.length > 0) {
    list.append(revealButton(`${word("more_sources")} (${others.length})`, showOthers));
  }
  return list;
}
