// A visit to the kiosk: connecting, asking, and forgetting. A visitor's text and the replies are
// kept nowhere but in `history` and on the screen.

import { Problem, batchesOf, call, codeOf, pause, takeKey } from "./api.js";
import { $ } from "./dom.js";
import { showKeys } from "./keyboard.js";
import { applySettings, resetSeconds, resetTextSize, stepTextSize, word } from "./settings.js";
import { Turn, showLastTurn } from "./turn.js";

const RETRY_MS = 2000;
const WARNING_SECONDS = 15;

// The page's word for each code of the server's errors.
const PROBLEM_WORDS = {
  server_busy: "busy",
  cache_full: "busy",
  too_many_connections: "busy",
  context_length_exceeded: "too_long",
  request_too_large: "too_long",
  invalid_api_key: "wrong_key",
  unreachable: "unreachable",
  unavailable: "unreachable",
  starting: "starting",
  model_changed: "starting",
};

let history = [];
let pending = null; // the AbortController of the answer that is coming
let visit = 0; // changes with each reset, so that a late result is dropped
let idleTimers = [];
let isConnecting = false;
let owesWipe = true; // also after a reload, which may have cut a visit short

const problemWord = (code) => PROBLEM_WORDS[code] ?? "failed";
const focusField = () => $("question").focus({ preventScroll: true });

// `said` names one of the page's words.
function show(state, said = "") {
  document.body.dataset.state = state;
  // A screen reader says the status again whenever it is set.
  if ($("status").textContent !== word(said)) $("status").textContent = word(said);
  $("ask").hidden = state === "busy";
  $("stop").hidden = state !== "busy";
  for (const button of [$("ask"), ...$("suggestions").children]) button.disabled = isConnecting;
  $("welcome").hidden = $("log").hasChildNodes();
  $("log").ariaBusy = state === "busy";
}

// Tries until the server is ready and has forgotten the last visitor.
async function connect() {
  if (isConnecting) return;
  isConnecting = true;
  for (let done = false; !done || owesWipe; ) {
    const current = visit;
    try {
      applySettings(await (await call("kiosk.json")).json(), ask);
      if (document.body.dataset.state === "new") show("waiting", "connecting");
      if (owesWipe) await call("wipe", { method: "POST" });
      if (current === visit) owesWipe = false;
      await call("health");
      done = true;
    } catch (error) {
      const code = codeOf(error);
      show(code === "starting" ? "waiting" : "error", problemWord(code));
      await pause(RETRY_MS);
    }
  }
  isConnecting = false;
  show("ready");
}

// Writes the reply into `turn`, and returns the name of a note about it.
async function receive(question, turn, signal) {
  const messages = [...history, { role: "user", content: question }];
  const body = JSON.stringify({ messages, stream: true, drop_old_turns: true, cite: false });
  let note = "";
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  for await (const chunks of batchesOf(response)) {
    signal.throwIfAborted();
    for (const chunk of chunks) {
      if (chunk.error) throw new Problem(chunk.error.code);
      turn.add(chunk);
      if (chunk.choices[0].finish_reason === "length") note = "cut_short";
      if (chunk.skipped_bytes) note ||= "skipped";
      if (chunk.dropped_messages) {
        history.splice(0, chunk.dropped_messages);
        note ||= "forgotten";
      }
    }
    show("busy", turn.text ? "answering" : "thinking");
    turn.draw();
    noteActivity();
  }
  return note;
}

async function ask(question) {
  focusField();
  if (!question || pending || isConnecting) return;
  const current = visit;
  const { signal } = (pending = new AbortController());
  const turn = new Turn(question);
  $("question").value = "";
  showKeys(false);
  show("busy", "queued");
  showLastTurn();
  noteActivity();

  let note = "stopped";
  let problem = null;
  try {
    note = await receive(question, turn, signal);
  } catch (error) {
    if (!signal.aborted) problem = codeOf(error);
  }
  turn.finish();
  if (current !== visit) return;
  pending = null;
  if (problem || !(turn.text || turn.hasSources)) {
    // The question goes back where it was, to be tried again.
    turn.remove();
    $("question").value ||= question;
  } else if (turn.text) {
    history.push({ role: "user", content: question }, { role: "assistant", content: turn.text });
  }
  if (problem) show("error", problemWord(problem));
  else show("ready", note);
  if (["unreachable", "starting"].includes(problemWord(problem))) connect();
}

function reset() {
  visit += 1;
  pending?.abort();
  pending = null;
  history = [];
  $("log").replaceChildren();
  // A new field, since the old one's text could be brought back with undo.
  $("question").value = "";
  $("question").replaceWith($("question").cloneNode());
  focusField();
  showKeys(false);
  resetTextSize();
  idleTimers.forEach(clearTimeout);
  $("idle").close();
  owesWipe = true;
  if (!isConnecting) show("waiting", "erasing");
  $("welcome").hidden = false;
  connect();
}

function noteActivity() {
  idleTimers.forEach(clearTimeout);
  const seconds = resetSeconds();
  const warnAfter = seconds - Math.min(WARNING_SECONDS, seconds / 2);
  const warn = () => {
    if ($("log").hasChildNodes() || $("question").value) $("idle").showModal();
  };
  idleTimers = [setTimeout(warn, warnAfter * 1000), setTimeout(reset, seconds * 1000)];
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask($("question").value.trim());
});
$("stop").addEventListener("click", () => {
  pending?.abort();
  focusField();
});
$("text-size").addEventListener("click", () => {
  stepTextSize();
  showLastTurn();
});
$("reset").addEventListener("click", reset);
$("stay").addEventListener("click", () => $("idle").close());
for (const name of ["pointerdown", "keydown", "input", "wheel"]) {
  addEventListener(name, noteActivity, { capture: true, passive: true });
}

takeKey();
focusField();
connect();
