// The fetched frames of one video track, in blocks of half a second. They are held in memory only.

import { parseMessage, sendRequest } from "./api.js";

const BLOCK_SECONDS = 0.5;
const MAX_CACHED_BLOCKS = 120;

export const getBlockIndex = (time) => Math.floor(time / BLOCK_SECONDS);

export class FrameCache {
  endTime = null; // known once the last frame has been fetched
  errorMessage = null;
  #blocks = new Map();
  #requestedRanges = [];
  #isFetching = false;
  #abortController = new AbortController();

  constructor(fileId, track = 0) {
    this.fileId = fileId;
    this.track = track;
  }

  // Returns undefined unless the block at `time` is cached with a stride of at most `maxStride`.
  getFrame(time, maxStride = Infinity) {
    const block = this.#blocks.get(getBlockIndex(time));
    if (!block || block.stride > maxStride) return undefined;
    return block.frames.find((frame) => time < frame.endTime) ?? block.frames.at(-1);
  }

  // Each range is `count` blocks from index `first`, with every `stride`-th frame. The first has priority.
  requestRanges(ranges) {
    this.#requestedRanges = ranges;
    if (!this.#isFetching) this.#fetchMissingRanges();
  }

  close() {
    this.#abortController.abort();
  }

  async #fetchMissingRanges() {
    this.#isFetching = true;
    try {
      let range;
      while (!this.errorMessage && (range = this.#requestedRanges.find((candidate) => this.#hasMissingBlock(candidate)))) {
        await this.#fetchRange(range);
      }
    } catch (error) {
      this.errorMessage = error.message;
    }
    this.#isFetching = false;
  }

  #hasMissingBlock({ first, count, stride }) {
    for (let index = first; index < first + count && index * BLOCK_SECONDS < (this.endTime ?? Infinity); index++) {
      if (!this.getFrame(index * BLOCK_SECONDS, stride)) return true;
    }
    return false;
  }

  // `encode_frames` in frame_server.py defines the response format.
  async #fetchRange({ first, count, stride }) {
    const query = { track: this.track, start: first * BLOCK_SECONDS, duration: count * BLOCK_SECONDS, stride };
    const path = `files/${this.fileId}/frames?${new URLSearchParams(query)}`;
    const body = await (await sendRequest(path, { signal: this.#abortController.signal })).arrayBuffer();
    const { header, readBytes } = parseMessage(new Uint8Array(body));
    const frames = header.frames.map(([time, endTime, blurredLength, clearLength]) => {
      return { time, endTime, blurredJpeg: readBytes(blurredLength), clearJpeg: readBytes(clearLength) };
    });
    if (header.endTime) this.endTime = Math.max(header.endTime, this.endTime);
    for (let index = first; index < first + count; index++) {
      const blockFrames = frames.filter(({ time, endTime }) => time < (index + 1) * BLOCK_SECONDS && endTime > index * BLOCK_SECONDS);
      this.#blocks.delete(index);
      this.#blocks.set(index, { stride, frames: blockFrames.length ? blockFrames : frames.slice(-1) });
    }
    for (const oldestIndex of [...this.#blocks.keys()].slice(0, -MAX_CACHED_BLOCKS)) this.#blocks.delete(oldestIndex);
  }
}
