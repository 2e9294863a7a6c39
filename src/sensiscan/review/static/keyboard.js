// Key bindings. On a layout without Latin letters, a key acts by its position on a US keyboard.

import { createElement, getElement } from "./dom.js";

const UNBLUR_KEY = "v";
const DIGIT_KEYS = "0–9";
const KEY_LABELS = { " ": "Space", ArrowUp: "↑", ArrowDown: "↓", ArrowLeft: "←", ArrowRight: "→", Delete: "Del", Escape: "Esc" };
const KEY_ALIASES = { "=": "+", Backspace: "Delete" };
const KEYS_BY_CODE = { Minus: "-", Equal: "+" };
export const REPEATABLE_ACTIONS = [
  "openPreviousFile", "openNextFile", "stepBackward", "stepForward", "skipBackward", "skipForward",
  "moveCursorLeft", "moveCursorRight", "moveCursorUp", "moveCursorDown",
];

// Each row: actions by key, the review legend, and the annotation legend if it differs (null: unbound).
const DECISION_BINDINGS = [
  [{ g: "selectLane" }, "next concept", null],
  [{ c: "confirmConcept" }, "confirm", "whole video"],
  [{ x: "rejectConcept" }, "reject", "negative"],
  [{ u: "clearDecision" }, "withdraw the decision", "clear the annotation"],
  [{ [DIGIT_KEYS]: "setCategory" }, "category", null],
  [{ z: "undoChange" }, "undo"],
  [{ Escape: "cancelInput" }, "cancel"],
  [{ "?": "showKeys" }, "this list"],
];
const BINDINGS_BY_VIEW = {
  gallery: [
    [{ ArrowLeft: "moveCursorLeft", ArrowRight: "moveCursorRight", ArrowUp: "moveCursorUp", ArrowDown: "moveCursorDown" }, "tile"],
    [{ PageUp: "showPreviousPage", PageDown: "showNextPage" }, "page"],
    [{ " ": "toggleTile" }, "select"],
    [{ a: "selectPage" }, "select the page"],
    [{ Enter: "openTile" }, "open"],
    ...DECISION_BINDINGS,
  ],
  file: [
    [{ ArrowUp: "openPreviousFile", ArrowDown: "openNextFile" }, "file"],
    [{ l: "showGallery" }, "gallery", null],
    [{ j: "playPreviousSpan", k: "playNextSpan" }, "span"],
    [{ " ": "togglePlayback" }, "play"],
    [{ b: "toggleReversePlayback" }, "backwards"],
    [{ ArrowLeft: "stepBackward", ArrowRight: "stepForward" }, "frame"],
    [{ PageUp: "skipBackward", PageDown: "skipForward" }, "5 s"],
    [{ "-": "decreaseSpeed", "+": "increaseSpeed" }, "speed"],
    [{ t: "selectNextTrack" }, "track or page"],
    [{ a: "toggleAudio" }, "audio"],
    [{ s: "toggleSafePlayback" }, "safe playback", null],
    [{ m: "markSpanBoundary" }, "mark a span"],
    [{ i: "moveSpanStart", o: "moveSpanEnd" }, "move its start, end"],
    [{ Delete: "removeSpan" }, "remove the span"],
    [{ n: "focusNote" }, "note", null],
    ...DECISION_BINDINGS,
  ],
};

function getBindings(mode, view) {
  return BINDINGS_BY_VIEW[view]
    .map(([keys, reviewLegend, annotationLegend = reviewLegend]) => [keys, mode === "review" ? reviewLegend : annotationLegend])
    .filter(([, legend]) => legend);
}

function normalizeKey({ key, code }) {
  const isNonLatin = /[^\x00-\x7f]/.test(key) || ["Dead", "Process", "Unidentified"].includes(key);
  if (isNonLatin) return KEYS_BY_CODE[code] ?? /^(?:Key|Digit)(.)$/.exec(code)?.[1].toLowerCase() ?? key;
  return KEY_ALIASES[key] ?? (key.length === 1 ? key.toLowerCase() : key);
}

export function listenToKeyboard(mode, { getView, onAction, unblurHold }) {
  let tabFocusTarget = null; // Only an element that was reached with Tab keeps the keys that operate it.
  addEventListener("keyup", (event) => event.key === "Tab" && (tabFocusTarget = event.target));
  for (const type of ["mousedown", "change"]) addEventListener(type, () => (tabFocusTarget = null), true);

  addEventListener("keydown", (event) => {
    const { target } = event;
    // A system shortcut can consume the keyup event of the held key.
    if (event.ctrlKey || event.metaKey || event.altKey) return unblurHold.release();
    if (event.isComposing || event.defaultPrevented || document.querySelector("dialog[open]")) return;
    if (target.closest("#note-section, input[type=search]")) return event.key === "Escape" && target.blur();
    const key = normalizeKey(event);
    if (target.matches("select")) {
      const isOpen = CSS.supports("selector(:open)") && target.matches(":open");
      if (isOpen || ["Tab", "Shift"].includes(key) || (target === tabFocusTarget && key !== "Escape")) return;
      event.preventDefault();
      target.blur();
    } else if (target.matches("button, input, summary") && [" ", "Enter"].includes(key)) {
      if (target === tabFocusTarget && !event.repeat) return;
      event.preventDefault();
      target.blur();
    }
    const isDigit = /^[0-9]$/.test(key);
    const action = Object.assign({}, ...getBindings(mode, getView()).map(([keys]) => keys))[isDigit ? DIGIT_KEYS : key];
    if (key === UNBLUR_KEY && !event.repeat) {
      unblurHold.hold(event.shiftKey ? "page" : "file", event.code);
    } else if (action) {
      event.preventDefault();
      if (!event.repeat || REPEATABLE_ACTIONS.includes(action)) onAction(action, isDigit ? key : "");
    }
  });
}

export function showKeyLegend(mode, view) {
  const formatKey = (key) => KEY_LABELS[key] ?? (key.length === 1 ? key.toUpperCase() : key.replace("Page", "Page "));
  const holds = [[{ [UNBLUR_KEY]: "" }, "hold to view"], view === "gallery" && [{ "Shift+V": "" }, "hold to view the page"]];
  const entries = [...holds.filter(Boolean), ...getBindings(mode, view)].map(([keys, legend]) => {
    return createElement("span", {}, ...Object.keys(keys).map((key) => createElement("kbd", {}, formatKey(key))), legend);
  });
  getElement("key-legend").replaceChildren(...entries);
  getElement("keys").showModal();
}
