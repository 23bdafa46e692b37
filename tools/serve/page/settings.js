// Applies the operator's settings, which page_settings.cpp makes, and the visitor's text size.

import { $, button } from "./dom.js";
import { buildKeys } from "./keyboard.js";

const TEXT_PERCENTS = [100, 125, 150, 200];
const RIGHT_TO_LEFT_SCRIPTS = ["Adlm", "Arab", "Hebr", "Nkoo", "Rohg", "Syrc", "Thaa"];
// At this luminance black and white text contrast equally with a colour, at 4.58 to 1.
const MIDDLE_LUMINANCE = 0.179;

const root = document.documentElement;
let settings = { words: {}, reset_seconds: 90, text_percent: 100 };
let textPercent = settings.text_percent;

export const word = (name) => settings.words[name] ?? "";
export const resetSeconds = () => settings.reset_seconds;

function setTextSize(percent) {
  textPercent = percent;
  root.style.setProperty("--text-scale", percent / 100);
}

export const resetTextSize = () => setTextSize(settings.text_percent);

// The next larger size, and after the largest the smallest.
export function stepTextSize() {
  const sizes = [...TEXT_PERCENTS, settings.text_percent].sort((a, b) => a - b);
  setTextSize(sizes.find((size) => size > textPercent) ?? sizes[0]);
}

function directionOf(language) {
  try {
    const { script } = new Intl.Locale(language).maximize();
    return RIGHT_TO_LEFT_SCRIPTS.includes(script) ? "rtl" : "ltr";
  } catch {
    return "ltr"; // the browser does not know a code of this form
  }
}

// WCAG's relative luminance of "#rrggbb", from 0 to 1.
function luminance(colour) {
  const [red, green, blue] = colour.match(/\w\w/g).map((digits) => {
    const level = parseInt(digits, 16) / 255;
    return level <= 0.04045 ? level / 12.92 : ((level + 0.055) / 1.055) ** 2.4;
  });
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function applyWords() {
  root.lang = settings.language;
  root.dir = directionOf(settings.language);
  document.title = $("title").textContent = settings.title;
  for (const each of root.querySelectorAll("[data-word]")) {
    each.textContent = word(each.dataset.word);
  }
  for (const each of root.querySelectorAll("[data-label]")) {
    each.ariaLabel = word(each.dataset.label);
  }
  $("question").placeholder = word("question");
  $("small-print").textContent = word(settings.has_documents ? "footer_documents" : "footer");
}

function applyLook() {
  const isLight = luminance(settings.colour) > MIDDLE_LUMINANCE;
  root.style.setProperty("--accent", settings.colour);
  root.style.setProperty("--on-accent", isLight ? "#000" : "#fff");
  $("logo").hidden = !settings.logo;
  if (settings.logo) $("logo").src = settings.logo;
  resetTextSize();
}

// `ask` is called with a suggestion that is tapped. The same settings again change nothing, so a
// visitor keeps their text size when the page reconnects.
export function applySettings(received, ask) {
  if (JSON.stringify(received) === JSON.stringify(settings)) return;
  settings = received;
  applyWords();
  applyLook();
  buildKeys(settings.keys, settings.words);
  const suggestion = (text) => Object.assign(button(text, () => ask(text)), { dir: "auto" });
  $("suggestions").replaceChildren(...settings.suggestions.map(suggestion));
}
