// The only code that writes. Every change carries the version of the file that the page displays.

import { ActionAbortedError } from "./action_queue.js";
import { getJson, postJson } from "./api.js";
import { requireConsent } from "./dialog.js";
import { getElement } from "./dom.js";
import { addPersistentError, showInfo } from "./errors.js";
import { pluralize } from "./formatting.js";
import { position } from "./location.js";
import { renderStatus, renderUndo } from "./panels.js";

export class ChangeWriter {
  #undoEntry = null;

  // `onItemsChanged` receives the new items, and whether they differ from what the examiner has just entered.
  constructor(onItemsChanged) {
    this.onItemsChanged = onItemsChanged;
  }

  // Polling does not replace the undo entry, so that Z never reverts an action of another tab unseen.
  async refreshStatus(includesUndo = false) {
    const status = await getJson("status", { listingId: position.listingId });
    renderStatus(status);
    if (includesUndo) renderUndo((this.#undoEntry = status.undo));
  }

  async saveChanges(items, buildChange) {
    const changes = items.map((item) => ({ id: item.id, version: item.version, ...buildChange(item) }));
    try {
      await this.#sendRequest("changes", changes, false);
    } catch (error) {
      const target = items.length === 1 ? items[0].name : pluralize(items.length, "file");
      addPersistentError(`Not saved for ${target}: ${error.message}${changes[0].text ? `\nThe note was: ${changes[0].text}` : ""}`);
      const currentItems = await postJson("items", { ids: items.map((item) => item.id) }).catch(() => null);
      if (currentItems) this.onItemsChanged(currentItems, true);
      throw new ActionAbortedError();
    }
  }

  // Returns the reverted items.
  async undoChange() {
    const entry = this.#undoEntry;
    if (!entry) throw new Error("There is nothing to undo.");
    if (entry.fileCount > 1) await requireConsent(`Undo "${entry.label}"?`, "Undo");
    try {
      const items = await this.#sendRequest("undo", { id: entry.id }, true);
      showInfo(`Undone: ${entry.label}`);
      return items;
    } catch (error) {
      await this.refreshStatus(true);
      throw new Error(`Not undone: ${error.message}.`);
    }
  }

  async #sendRequest(path, body, isUnexpected) {
    getElement("saving").hidden = false;
    try {
      const { items, status } = await postJson(`${path}?listingId=${encodeURIComponent(position.listingId)}`, body);
      this.onItemsChanged(items, isUnexpected);
      renderStatus(status);
      renderUndo((this.#undoEntry = status.undo));
      return items;
    } finally {
      getElement("saving").hidden = true;
    }
  }
}
