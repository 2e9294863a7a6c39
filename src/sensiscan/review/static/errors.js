// The message banners. A persistent error reports lost input and stays until the examiner dismisses it.

import { getElement, setText } from "./dom.js";

const INFO_MILLISECONDS = 4000;

const persistentErrors = new Set();
let infoTimer;

// Replaces the transient error; null clears it.
export function showError(error) {
  const text = [error?.message ?? error, ...persistentErrors].filter(Boolean).join("\n");
  setText("error-text", text);
  getElement("error").hidden = !text;
}

export function addPersistentError(message) {
  persistentErrors.add(message);
  showError(null);
}

export function dismissErrors() {
  persistentErrors.clear();
  showError(null);
}

export function showInfo(text) {
  setText("info", text);
  clearTimeout(infoTimer);
  infoTimer = setTimeout(() => setText("info", ""), INFO_MILLISECONDS);
}
