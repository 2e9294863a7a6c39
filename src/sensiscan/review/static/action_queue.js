// Runs the examiner's actions one at a time in input order, so that each applies to the state that its predecessors left.

import { addPersistentError, showError } from "./errors.js";
import { pluralize } from "./formatting.js";

// Thrown by an action that failed or was cancelled in a way that the input typed after it did not anticipate.
export class ActionAbortedError extends Error {}

export class ActionQueue {
  pendingActions = []; // the first one is running

  constructor(runAction) {
    this.runAction = runAction;
  }

  enqueueAction(name, value, viewRevision) {
    if (this.pendingActions.push({ name, value, viewRevision }) === 1) this.#runPendingActions();
  }

  async #runPendingActions() {
    document.body.ariaBusy = true;
    showError(null);
    while (this.pendingActions.length) {
      const { name, value, viewRevision } = this.pendingActions[0];
      try {
        await this.runAction(name, value, viewRevision);
      } catch (error) {
        if (!(error instanceof ActionAbortedError)) showError(error);
        this.#discardLaterActions();
      }
      this.pendingActions.shift();
    }
    document.body.ariaBusy = false;
  }

  #discardLaterActions() {
    const discarded = this.pendingActions.splice(1);
    const notes = discarded.filter(({ name, value }) => name.endsWith("Note") && value).map(({ value }) => ` The note was: ${value}`);
    if (discarded.length) addPersistentError(`Ignored ${pluralize(discarded.length, "later action")}.${notes.join("")}`);
  }
}
