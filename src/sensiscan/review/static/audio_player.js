// Plays the open video's audio in step with its frames. Nothing is fetched until the examiner enables it.

import { sendRequest } from "./api.js";
import { showError } from "./errors.js";

const SAMPLE_RATE = 16000; // as in media/audio.py
const BLOCK_SECONDS = 4;
const MAX_DRIFT_SECONDS = 0.2;

export class AudioPlayer {
  fileId = null; // null while audio is disabled
  #context = null;
  #buffers = new Map(); // by block index; null while loading
  #sources = new Map(); // the scheduled blocks
  #clockOffset = 0; // the context's time minus the video's

  enable(fileId) {
    this.#context ??= new AudioContext();
    this.#context.resume();
    this.fileId = fileId;
  }

  disable() {
    this.#stopSources();
    [this.fileId, this.#buffers] = [null, new Map()];
  }

  followPlayer({ time, isPlaying, isBuffering, direction, speed }) {
    if (this.fileId === null) return;
    const index = Math.floor(time / BLOCK_SECONDS);
    const indices = [index, index + 1];
    for (const key of this.#buffers.keys()) if (this.#buffers.get(key) && !indices.includes(key)) this.#buffers.delete(key);
    const missingIndex = indices.find((key) => !this.#buffers.has(key));
    if (missingIndex !== undefined && ![...this.#buffers.values()].includes(null)) this.#fetchBlock(missingIndex);
    if (!isPlaying || isBuffering || direction < 0 || speed !== 1) return this.#stopSources();
    const now = this.#context.currentTime;
    if (!this.#sources.size || Math.abs(now - time - this.#clockOffset) > MAX_DRIFT_SECONDS) {
      this.#stopSources();
      this.#clockOffset = now - time;
    }
    for (const key of indices.filter((candidate) => this.#buffers.get(candidate) && !this.#sources.has(candidate))) {
      const source = new AudioBufferSourceNode(this.#context, { buffer: this.#buffers.get(key) });
      const startTime = key * BLOCK_SECONDS + this.#clockOffset;
      source.connect(this.#context.destination);
      source.start(Math.max(now, startTime), Math.max(0, now - startTime));
      this.#sources.set(key, source);
      this.#sources.delete(key - 3);
    }
  }

  async #fetchBlock(index) {
    const buffers = this.#buffers.set(index, null);
    try {
      const response = await sendRequest(`files/${this.fileId}/audio?start=${index * BLOCK_SECONDS}&duration=${BLOCK_SECONDS}`);
      const samples = new Float32Array(await response.arrayBuffer());
      const buffer = new AudioBuffer({ length: samples.length, sampleRate: SAMPLE_RATE });
      buffer.copyToChannel(samples, 0);
      buffers.set(index, buffer);
    } catch (error) {
      if (buffers !== this.#buffers) return;
      this.disable();
      showError(`No audio: ${error.message}.`);
    }
  }

  #stopSources() {
    for (const source of this.#sources.values()) source.stop();
    this.#sources.clear();
  }
}
