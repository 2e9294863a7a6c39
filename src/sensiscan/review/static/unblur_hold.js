// Tracks the key or mouse button that disables the blur while it is held.

export class UnblurHold {
  scope = null; // "file" for the open file or one tile, "page" for all tiles, null while nothing is held
  #keyCode = null;

  constructor(onChange, onWindowInactive) {
    this.onChange = onChange;
    addEventListener("keyup", (event) => event.code === this.#keyCode && this.release(), true);
    addEventListener("mousedown", (event) => {
      const button = event.target.closest("[data-hold]");
      if (!button || event.button) return;
      event.preventDefault(); // A change of focus would release the hold.
      this.hold(button.dataset.hold, null);
      button.addEventListener("mouseleave", () => this.#releaseMouse(), { once: true });
    });
    for (const type of ["mouseup", "pointercancel"]) addEventListener(type, () => this.#releaseMouse(), true);
    for (const type of ["focusin", "contextmenu", "dragstart"]) addEventListener(type, () => this.release(), true);
    for (const type of ["blur", "pagehide", "visibilitychange", "beforeprint"]) {
      addEventListener(type, () => {
        onWindowInactive();
        this.release();
      });
    }
  }

  hold(scope, keyCode) {
    [this.scope, this.#keyCode] = [scope, keyCode];
    this.onChange();
  }

  // The key must be pressed again after this, even if it is physically still down.
  release() {
    this.hold(null, null);
  }

  #releaseMouse() {
    if (this.scope && this.#keyCode === null) this.release();
  }
}
