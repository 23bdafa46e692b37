// The Markdown that small models write, as nodes. Whatever else they write stays as it is, so a
// link, an image or an HTML tag is only text.

import { addListItem, block, element } from "./dom.js";

const FENCE = /^\s*```[^`]*$/;
const HEADING = /^#{1,6} +(?<rest>.*)/;
const ITEM = /^(?<indent> *)(?<marker>[-*+]|\d{1,3}[.)]) +(?<rest>.*)/;

// A span's length is bounded, so that a line of stray stars cannot take quadratic time.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_#])/u,
    /`(?<code>[^`]{1,1000})`/u,
    /\*\*(?<bold>[^\s].{0,1000}?)(?<!\s)\*\*(?!\*)/u,
    // Not inside a word, which spares 2*3*4 and snake_case_names.
    /(?<![\p{L}\p{N}*])\*(?<italic>[^\s*](?:\*\*|[^*]){0,1000}?)(?<!\s)\*(?!\*)/u,
    /(?<![\p{L}\p{N}_])(?<bars>__?)(?<barred>[^\s_].{0,1000}?)(?<!\s)\k<bars>(?![\p{L}\p{N}_])/u,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gu",
);

function spanNode({ escaped, code, bold, italic, bars, barred }) {
  if (escaped) return escaped;
  if (code) return element("code", [code]);
  const isBold = bold || bars === "__";
  return element(isBold ? "strong" : "em", inlineNodes(bold ?? italic ?? barred));
}

function inlineNodes(line) {
  const nodes = [];
  let done = 0;
  for (const span of line.matchAll(SPAN)) {
    nodes.push(line.slice(done, span.index), spanNode(span.groups));
    done = span.index + span[0].length;
  }
  return [...nodes, line.slice(done)];
}

// Takes lines up to the closing fence. While a reply streams, there may be none yet.
function takeCode(lines) {
  const code = [];
  for (const line of lines) {
    if (FENCE.test(line)) break;
    code.push(line);
  }
  return block("pre", [element("code", [code.join("\n")])]);
}

export function markdownBlocks(text) {
  const blocks = [];
  const lines = text.split(/\r?\n/).values();
  let paragraph = null; // the one that a plain line would continue
  for (const line of lines) {
    const heading = HEADING.exec(line)?.groups;
    const item = ITEM.exec(line)?.groups;
    const continued = paragraph;
    paragraph = null;
    if (FENCE.test(line)) {
      blocks.push(takeCode(lines));
    } else if (heading) {
      blocks.push(block("p", [element("strong", inlineNodes(heading.rest))]));
    } else if (item) {
      addListItem(blocks, item, inlineNodes(item.rest));
    } else if (line.trim()) {
      paragraph = continued ?? block("p");
      if (continued) paragraph.append("\n");
      else blocks.push(paragraph);
      paragraph.append(element("span", inlineNodes(line)));
    }
  }
  return blocks;
}
