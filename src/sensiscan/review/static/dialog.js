// The modal question before an action whose effect is larger than one key press suggests.

import { ActionAbortedError } from "./action_queue.js";
import { createElement, getElement, setText } from "./dom.js";

const dialog = getElement("question");
let hasTypedText = false; // Text that was meant for a field may have opened the dialog, and may end with Enter.

dialog.addEventListener("keydown", (event) => {
  hasTypedText ||= event.key.length === 1 && !event.repeat;
  if (event.key !== "Enter" || (event.target !== dialog && !event.repeat)) return;
  event.preventDefault();
  if (!event.repeat) dialog.close(hasTypedText ? "" : "accept");
});
dialog.addEventListener("click", ({ target, detail: clickCount }) => {
  // The second click of a double click was aimed at the button that opened the dialog.
  if (target.matches("button") && clickCount < 2) dialog.close(target.value);
});

// Throws unless the examiner accepts.
export async function requireConsent(question, acceptLabel, details = []) {
  setText("question-text", question);
  setText("question-accept", acceptLabel);
  getElement("question-details").replaceChildren(...details.filter(Boolean).map((text) => createElement("li", {}, text)));
  [dialog.returnValue, hasTypedText] = ["", false];
  dialog.showModal();
  dialog.focus(); // not a button, which Space would click
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "accept") throw new ActionAbortedError();
}
