// Fetches the tiles' thumbnails into memory, and draws them. It calls `canShowClear` immediately before every draw.

import { parseMessage, postRequest } from "./api.js";
import { decodeJpeg } from "./frame_renderer.js";

const MAX_CACHED_FILE_COUNT = 500;

const getKey = (item) => `${item.contentKey} ${item.moments}`;

export class ThumbnailStore {
  #entries = new Map(); // `error`, or `frames` with a blurred bitmap and a clear JPEG each
  #abortController = new AbortController();

  constructor(onLoad) {
    this.onLoad = onLoad;
  }

  getEntry(item) {
    return item.canDecide ? this.#entries.get(getKey(item)) : { error: "not read" };
  }

  // Cancels earlier requests, and returns a function that loads items until the next call.
  startLoading() {
    this.#abortController.abort();
    const { signal } = (this.#abortController = new AbortController());
    return (items) => this.#loadItems(items, signal).catch((error) => signal.aborted || Promise.reject(error));
  }

  async #loadItems(items, signal) {
    const missingItems = new Map(items.filter((item) => !this.getEntry(item)).map((item) => [item.id, item]));
    if (!missingItems.size) return;
    const reader = (await postRequest("thumbnails", { ids: [...missingItems.keys()] }, signal)).body.getReader();
    let bytes = new Uint8Array();
    for (let chunk; (chunk = (await reader.read()).value); ) {
      const joined = new Uint8Array(bytes.length + chunk.length);
      joined.set(bytes);
      joined.set(chunk, bytes.length);
      bytes = joined;
      for (let message; (message = parseMessage(bytes)); bytes = bytes.subarray(message.length)) {
        this.#storeMessage(missingItems.get(message.header.id), message);
      }
    }
  }

  async #storeMessage(item, { header, readBytes }) {
    const frames = (header.lengths ?? []).map(async ([blurredLength, clearLength]) => {
      const [blurredJpeg, clearJpeg] = [readBytes(blurredLength), readBytes(clearLength).slice()];
      return { clearJpeg, blurred: await decodeJpeg(blurredJpeg) };
    });
    this.#entries.set(getKey(item), { error: header.error, frames: await Promise.all(frames) });
    if (this.#entries.size > MAX_CACHED_FILE_COUNT) this.#entries.delete(this.#entries.keys().next().value);
    this.onLoad(item);
  }
}

function drawBitmap(canvas, bitmap, view) {
  Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  canvas.dataset.view = view;
}

// Blurs synchronously; the clear frame follows when it has been decoded.
export async function drawThumbnail(canvas, frame, canShowClear) {
  const { view } = canvas.dataset;
  if (!view || (view === "clear" && !canShowClear())) drawBitmap(canvas, frame.blurred, "blurred");
  if (view === "clear" || !canShowClear()) return;
  const bitmap = await decodeJpeg(frame.clearJpeg);
  if (canvas.isConnected && canShowClear()) drawBitmap(canvas, bitmap, "clear");
  bitmap.close();
}
