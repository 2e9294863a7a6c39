// The note's text area. Enter only inserts a line break, so that typing on cannot run commands.

import { getElement, setText } from "./dom.js";

export class NoteEditor {
  #textArea = getElement("note");
  #isAppending = false; // The text was started before its file had loaded, so it is added to the existing note.

  // `getLoadedFile` returns null until the file that the examiner has selected is loaded.
  constructor(getLoadedFile, onAction) {
    this.getLoadedFile = getLoadedFile;
    this.#textArea.onfocus = () => {
      this.#isAppending = !getLoadedFile();
      if (this.#isAppending) this.#textArea.value = "";
    };
    this.#textArea.onblur = () => {
      const action = this.#isAppending ? "appendToNote" : this.isUnsaved && "setNote";
      this.#isAppending = false;
      if (action) onAction(action, this.#textArea.value.trim());
    };
    this.#textArea.oninput = () => this.renderState();
    this.#textArea.onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#textArea.blur();
      if (event.key !== "Tab") return;
      // The focus stays in the note's section, where letters are not key bindings.
      event.preventDefault();
      getElement("save-note").focus();
    };
  }

  get isUnsaved() {
    // A text area converts every line break to LF.
    return this.#textArea.value.trim() !== (this.getLoadedFile()?.note ?? "").replace(/\r\n?/g, "\n");
  }

  showText(text) {
    if (!this.#isAppending) this.#textArea.value = text;
  }

  // Shows a note that was changed elsewhere, without discarding or overwriting with what is being typed.
  showExternalText(text) {
    this.#isAppending ||= document.activeElement === this.#textArea;
    this.showText(text);
  }

  renderState() {
    setText("note-state", this.isUnsaved ? "Not saved. Esc saves it." : "");
  }
}
