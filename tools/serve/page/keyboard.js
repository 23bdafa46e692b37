// The on-screen keyboard.

import { $, button, element } from "./dom.js";

export function showKeys(shown) {
  $("keys").hidden = !shown;
  $("toggle-keys").ariaPressed = shown;
}

// The browser's own editing commands follow the caret and the selection, delete whole characters,
// and keep to the field's length. Setting the field's value does none of that.
function key(label, command, text) {
  const made = button(label, () => {
    $("question").focus();
    document.execCommand(command, false, text);
    // A field scrolls to its caret when it gains the focus.
    $("question").blur();
    $("question").focus();
  });
  made.tabIndex = -1; // whoever can press Tab has a keyboard
  return made;
}

export function buildKeys(rows, words) {
  const letters = rows.map((row) => row.map((text) => key(text, "insertText", text)));
  const lastRow = [
    Object.assign(key(words.space, "insertText", " "), { id: "space" }),
    Object.assign(key(words.delete, "delete"), { id: "delete" }),
  ];
  $("keys").replaceChildren(...[...letters, lastRow].map((row) => element("div", row)));
}

// A press on a key would otherwise take the focus, and so the caret, from the field.
$("keys").addEventListener("mousedown", (event) => event.preventDefault());
// Heard on the form, since each visit gets a new field.
$("form").addEventListener("click", ({ target }) => target.id === "question" && showKeys(true));
$("toggle-keys").addEventListener("click", () => {
  showKeys($("keys").hidden);
  $("question").focus();
});
