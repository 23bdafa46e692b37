// One question and its reply, on the screen.

import { $, block, element } from "./dom.js";
import { markdownBlocks } from "./markdown.js";
import { word } from "./settings.js";
import { plainBlocks, sourceList } from "./sources.js";

export class Turn {
  text = ""; // the reply as the server sent it
  hasSources = false;
  #kind = null; // "written" by the model, "quoted" from a document, or the operator's "fixed" text
  #body = element("div", [], { className: "text" });
  #reply = element("div", [this.#body], { className: "reply" });
  #answer = element("div", [this.#reply], { className: "answer" });
  #root;
  #isFollowed = true; // until the visitor touches the conversation
  #listening = new AbortController();

  constructor(question) {
    const asked = block("p", [question], "question");
    this.#root = element("article", [asked, this.#answer], { className: "turn" });
    $("log").append(this.#root);
    const options = { passive: true, signal: this.#listening.signal };
    for (const name of ["pointerdown", "wheel"]) {
      $("scroller").addEventListener(name, () => (this.#isFollowed = false), options);
    }
  }

  add(chunk) {
    if (this.#kind === null) this.#begin(chunk);
    this.text += chunk.choices[0].delta.content ?? "";
  }

  // Only a server with documents sends these fields, and only in its first chunk.
  #begin({ quoted = false, answered = true, sources = [] }) {
    const verbatimKind = answered ? "quoted" : "fixed";
    this.#kind = this.#reply.dataset.kind = quoted ? verbatimKind : "written";
    if (this.#kind !== "fixed") {
      this.#reply.prepend(element("p", [word(this.#kind)], { className: "label" }));
    }
    this.hasSources = sources.length > 0;
    if (this.hasSources) this.#answer.append(sourceList(sources));
  }

  draw() {
    const blocksOf = this.#kind === "written" ? markdownBlocks : plainBlocks;
    this.#body.replaceChildren(...blocksOf(this.text));
    if (this.#isFollowed) showLastTurn();
  }

  // The reply has ended, one way or another.
  finish() {
    this.#listening.abort();
  }

  remove() {
    this.#root.remove();
  }
}

// Scrolls as far as the last question and never past it, since a reply is read from its start.
export function showLastTurn() {
  $("log").lastElementChild?.scrollIntoView({ block: "start" });
}
