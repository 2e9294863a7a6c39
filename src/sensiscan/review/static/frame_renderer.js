// The only code that draws video frames. It calls `canShowClear` immediately before every draw.

export const decodeJpeg = (jpeg) => createImageBitmap(new Blob([jpeg], { type: "image/jpeg" }));

export class FrameRenderer {
  isClear = false;
  #decoded = null; // the current frame with its blurred and, if requested, clear bitmap
  #drawnBitmap = null;
  #isDecoding = false;
  #generation = 0; // incremented to discard a decode that is in progress

  constructor(canvas, canShowClear) {
    this.canvas = canvas;
    this.canShowClear = canShowClear;
  }

  get frame() {
    return this.#decoded?.frame;
  }

  async showFrame(frame) {
    const needsClear = this.canShowClear(frame);
    if (this.#isDecoding || (frame === this.frame && (this.#decoded.clear || !needsClear))) return;
    const generation = this.#generation;
    this.#isDecoding = true;
    try {
      // The blurred bitmap is always decoded, so that releasing the key blurs synchronously.
      const [blurred, clear] = await Promise.all([
        decodeJpeg(frame.blurredJpeg),
        needsClear ? decodeJpeg(frame.clearJpeg) : null,
      ]);
      if (generation === this.#generation) this.#replaceFrame({ frame, blurred, clear });
    } finally {
      this.#isDecoding = false;
    }
  }

  removeFrame() {
    this.#generation++;
    this.#replaceFrame(null);
  }

  draw() {
    const decoded = this.#decoded;
    this.isClear = Boolean(decoded?.clear) && this.canShowClear(decoded.frame);
    const bitmap = this.isClear ? decoded.clear : decoded?.blurred;
    if (bitmap === this.#drawnBitmap) return;
    this.#drawnBitmap = bitmap;
    // Setting the size also erases the canvas.
    this.canvas.width = bitmap?.width ?? 1;
    this.canvas.height = bitmap?.height ?? 1;
    if (bitmap) this.canvas.getContext("2d").drawImage(bitmap, 0, 0);
  }

  #replaceFrame(decoded) {
    this.#decoded?.blurred.close();
    this.#decoded?.clear?.close();
    this.#decoded = decoded;
    this.draw();
  }
}
