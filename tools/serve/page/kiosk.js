// The kiosk page. Text from a visitor or the model reaches the document only as text nodes, and is
// kept nowhere but in `history` and on the screen.

const RETRY_MS = 2000;
const DRAW_MS = 40;
const WARNING_SECONDS = 15;
const KEY_ROWS = ["1234567890", "qwertyuiop", "asdfghjkl'", "zxcvbnm,.?"];

// By the code of the server's error.
const PROBLEMS = {
  server_busy: "Others are asking just now. Please try again in a moment.",
  context_length_exceeded: "That question is too long. Please make it shorter.",
  invalid_api_key: "This screen is not set up: its key is missing or wrong.",
  unreachable: "The assistant is not available. Trying to reconnect…",
  starting: "Starting up. This can take a few minutes…",
  other: "Something went wrong. Please try again.",
};
PROBLEMS.cache_full = PROBLEMS.too_many_connections = PROBLEMS.server_busy;
PROBLEMS.unavailable = PROBLEMS.unreachable;
PROBLEMS.model_changed = PROBLEMS.starting;
PROBLEMS.request_too_large = PROBLEMS.context_length_exceeded;

const $ = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let resetSeconds = 90;
let history = [];
let pending = null; // the AbortController of the answer that is coming
let visit = 0; // changes with each reset, so that a late result is dropped
let idleTimers = [];
let isConnecting = false;
let owesWipe = true; // also after a reload, which may have cut a visit short

class Problem extends Error {
  constructor(code) {
    super(code);
    this.code = code === "shutting_down" ? "unreachable" : code;
  }
}

// Anything that the server did not say itself means that it could not be reached.
const codeOf = (error) => (error instanceof Problem ? error.code : "unreachable");

function element(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className, dir: "auto" });
}

function show(state, message = "") {
  document.body.dataset.state = state;
  $("status").textContent = message;
  $("ask").hidden = state === "busy";
  $("stop").hidden = state !== "busy";
  for (const button of [$("ask"), ...$("suggestions").children]) button.disabled = isConnecting;
  $("welcome").hidden = $("log").hasChildNodes();
  $("log").ariaBusy = state === "busy";
}

// The key comes as #key=..., which a browser never sends, and is then taken off the screen.
function takeKey() {
  if (!location.hash.startsWith("#key=")) return;
  sessionStorage.setItem("key", location.hash.slice("#key=".length));
  window.history.replaceState(null, "", location.pathname);
}

async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${decodeURIComponent(key)}`;
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) throw new Problem((await response.json()).error.code);
  return response;
}

function applySettings(settings) {
  document.title = $("title").textContent = settings.title;
  resetSeconds = settings.reset_seconds;
  $("suggestions").replaceChildren(...settings.suggestions.map((text) => element("button", text)));
}

// Tries until the server is ready and has forgotten the last visitor.
async function connect() {
  if (isConnecting) return;
  isConnecting = true;
  for (let done = false; !done || owesWipe; ) {
    const current = visit;
    try {
      applySettings(await (await call("kiosk.json")).json());
      if (owesWipe) await call("wipe", { method: "POST" });
      if (current === visit) owesWipe = false;
      await call("health");
      done = true;
    } catch (error) {
      const code = codeOf(error);
      show(code === "starting" ? "waiting" : "error", PROBLEMS[code] ?? PROBLEMS.other);
      await pause(RETRY_MS);
    }
  }
  isConnecting = false;
  show("ready");
}

// Yields all the chunks that have arrived, and then rests: laying out the page for each token of a
// fast model would leave no time for the Stop button.
async function* batchesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let held = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Problem("unreachable");
    const events = (held + value).split("\n\n");
    held = events.pop();
    const isLast = events.at(-1) === "data: [DONE]";
    if (isLast) events.pop();
    yield events.map((event) => JSON.parse(event.slice("data: ".length)));
    if (isLast) return;
    await pause(DRAW_MS);
  }
}

// Writes the answer into `bubble`, and returns a note about it.
async function receive(question, bubble, signal) {
  const messages = [...history, { role: "user", content: question }];
  const body = JSON.stringify({ messages, stream: true, drop_old_turns: true });
  const scroller = $("scroller");
  let note = "";
  const response = await call("v1/chat/completions", { method: "POST", body, signal });
  for await (const chunks of batchesOf(response)) {
    signal.throwIfAborted();
    let text = bubble.textContent;
    for (const chunk of chunks) {
      if (chunk.error) throw new Problem(chunk.error.code);
      text += chunk.choices[0].delta.content ?? "";
      if (chunk.choices[0].finish_reason === "length") note = "The answer reached its length limit.";
      if (chunk.skipped_bytes) note ||= "Some characters could not be read, and were left out.";
      if (chunk.dropped_messages) {
        history.splice(0, chunk.dropped_messages);
        note ||= "The start of this conversation no longer fits, and has been forgotten.";
      }
    }
    const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
    bubble.textContent = text;
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
    const doing = text ? "Answering…" : "Thinking…";
    if ($("status").textContent !== doing) show("busy", doing);
    noteActivity();
  }
  return note;
}

async function ask(question) {
  if (!question || pending || isConnecting) return;
  const current = visit;
  const { signal } = (pending = new AbortController());
  const asked = element("p", question, "user");
  const bubble = element("p", "", "assistant");
  $("log").append(asked, bubble);
  $("question").value = "";
  showKeys(false);
  show("busy", "Waiting for a turn…");
  bubble.scrollIntoView();
  noteActivity();

  let note = "Stopped.";
  let problem = null;
  try {
    note = await receive(question, bubble, signal);
  } catch (error) {
    if (!signal.aborted) problem = codeOf(error);
  }
  if (current !== visit) return;
  pending = null;
  if (problem || !bubble.hasChildNodes()) {
    // The question goes back where it was, to be tried again.
    asked.remove();
    bubble.remove();
    $("question").value ||= question;
  } else {
    history.push({ role: "user", content: question }, { role: "assistant", content: bubble.textContent });
  }
  show(problem ? "error" : "ready", problem ? (PROBLEMS[problem] ?? PROBLEMS.other) : note);
  if (["unreachable", "unavailable", "starting", "model_changed"].includes(problem)) connect();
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
  $("question").focus({ preventScroll: true });
  showKeys(false);
  idleTimers.forEach(clearTimeout);
  $("idle").close();
  owesWipe = true;
  if (!isConnecting) show("waiting", "Erasing…");
  $("welcome").hidden = false;
  connect();
}

function noteActivity() {
  idleTimers.forEach(clearTimeout);
  const warnAfter = resetSeconds - Math.min(WARNING_SECONDS, resetSeconds / 2);
  const warn = () => {
    if ($("log").hasChildNodes() || $("question").value) $("idle").showModal();
  };
  idleTimers = [setTimeout(warn, warnAfter * 1000), setTimeout(reset, resetSeconds * 1000)];
}

function showKeys(shown) {
  $("keys").hidden = !shown;
  $("toggle-keys").ariaPressed = shown;
}

function buildKeys() {
  const rows = KEY_ROWS.map((row) => [...row].map((letter) => element("button", letter)));
  rows.push(["Space", "Delete"].map((name) => element("button", name, "wide")));
  for (const buttons of rows) $("keys").appendChild(element("div", "")).append(...buttons);
}

function press(key) {
  const field = $("question");
  if (key === "Delete") field.value = [...field.value].slice(0, -1).join("");
  else if (field.value.length < field.maxLength) field.value += key === "Space" ? " " : key;
  field.scrollLeft = field.scrollWidth;
}

function onButtonIn(id, action) {
  $(id).addEventListener("click", ({ target }) => target.matches("button") && action(target.textContent));
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  ask($("question").value.trim());
});
onButtonIn("suggestions", ask);
onButtonIn("keys", press);
onButtonIn("toggle-keys", () => showKeys($("keys").hidden));
onButtonIn("stop", () => pending?.abort());
onButtonIn("reset", reset);
onButtonIn("idle", () => $("idle").close());
for (const name of ["pointerdown", "keydown", "input", "wheel"]) {
  addEventListener(name, noteActivity, { capture: true, passive: true });
}

takeKey();
buildKeys();
show("waiting", "Connecting…");
$("question").focus();
connect();
