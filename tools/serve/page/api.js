// Calls to the server.

const DRAW_MS = 40;

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// The code is that of the server's error.
export class Problem extends Error {
  constructor(code) {
    super(code);
    this.code = code === "shutting_down" ? "unreachable" : code;
  }
}

// Anything that the server did not say itself means that it could not be reached.
export const codeOf = (error) => (error instanceof Problem ? error.code : "unreachable");

// The key comes as #key=..., which a browser never sends, and is then taken off the screen.
export function takeKey() {
  if (!location.hash.startsWith("#key=")) return;
  sessionStorage.setItem("key", location.hash.slice("#key=".length));
  history.replaceState(null, "", location.pathname);
}

export async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${decodeURIComponent(key)}`;
  const response = await fetch(path, { ...options, headers });
  if (!response.ok) throw new Problem((await response.json()).error.code);
  return response;
}

// Yields all the chunks that have arrived, and then rests: laying out the page for each token of a
// fast model would leave no time for the Stop button.
export async function* batchesOf(response) {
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
