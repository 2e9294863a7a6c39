// Playback: moves the playhead in either direction at any speed, steps by frame, and prefetches.

import { FrameCache, getBlockIndex } from "./frame_cache.js";

const SPEEDS = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16];
const PREFETCH_REQUEST_COUNT = 8;
const PREFETCH_SPAN_COUNT = 2;
const MAX_BLOCKS_PER_REQUEST = 8;
const HALF_MILLISECOND = 0.0005; // frame times are multiples of one millisecond

export class Player {
  frameCache = null;
  time = 0;
  isPlaying = false;
  direction = 1;
  speed = 1;
  isBuffering = false;
  declaredDuration = null;
  spanStarts = []; // sorted; the likely seek targets
  #nextFileCache = null;
  #pendingSteps = 0;

  constructor(renderer) {
    this.renderer = renderer;
  }

  get duration() {
    return Math.max(this.declaredDuration ?? 0, this.frameCache?.endTime ?? this.time);
  }

  // The frame at the playhead, or an empty interval if it has not loaded.
  get currentFrame() {
    return this.frameCache?.getFrame(this.time) ?? { time: this.time, endTime: this.time };
  }

  open(item, startTime = 0, track = item?.startTrack ?? 0) {
    const isPrefetched = item && this.#nextFileCache?.fileId === item.id && this.#nextFileCache.track === track;
    this.frameCache?.close();
    this.frameCache = isPrefetched ? this.#nextFileCache : item && new FrameCache(item.id, track);
    if (!isPrefetched) this.#nextFileCache?.close();
    this.#nextFileCache = null;
    this.renderer.removeFrame();
    Object.assign(this, { isPlaying: false, direction: 1, spanStarts: [], declaredDuration: item?.duration });
    this.seek(startTime);
    this.frameCache?.requestRanges(this.#planPrefetch());
  }

  // Makes the server hash the next file and seek in it while the current one is being viewed.
  prefetchFile(item, startTime) {
    if (!item || this.#nextFileCache?.fileId === item.id) return;
    this.#nextFileCache?.close();
    this.#nextFileCache = new FrameCache(item.id, item.startTrack);
    const offsets = item.isPicture ? [0] : [0, 1];
    this.#nextFileCache.requestRanges(offsets.map((offset) => ({ first: getBlockIndex(startTime) + offset, count: 1, stride: 1 })));
  }

  seek(time) {
    this.#pendingSteps = 0;
    this.time = this.#clampTime(time);
  }

  play(direction) {
    const isAtEnd = this.time >= this.#clampTime(Infinity);
    if (direction > 0 && isAtEnd) this.seek(0);
    Object.assign(this, { isPlaying: true, direction });
  }

  pause() {
    this.isPlaying = false;
  }

  stepFrames(frameCount) {
    Object.assign(this, { isPlaying: false, direction: Math.sign(frameCount) });
    this.#pendingSteps += frameCount;
    this.#applyPendingSteps();
  }

  changeSpeed(indexDelta) {
    this.speed = SPEEDS[SPEEDS.indexOf(this.speed) + indexDelta] ?? this.speed;
  }

  advanceTime(elapsedSeconds) {
    if (!this.frameCache) return;
    this.time = this.#clampTime(this.time); // the end time may have become known
    this.#applyPendingSteps();
    const targetTime = this.time + (this.isPlaying ? elapsedSeconds * this.speed * this.direction : 0);
    const nextTime = this.#clampTime(targetTime);
    const nextFrame = this.frameCache.getFrame(nextTime, this.#stride);
    this.isBuffering = !nextFrame;
    if (nextFrame) this.time = nextTime;
    if (nextFrame && nextTime !== targetTime) this.pause();
    const frame = nextFrame ?? this.frameCache.getFrame(this.time, this.#stride);
    if (frame) this.renderer.showFrame(frame);
    this.frameCache.requestRanges(this.#planPrefetch());
  }

  get #stride() {
    return this.isPlaying ? Math.max(1, this.speed) : 1;
  }

  #clampTime(time) {
    return Math.max(0, Math.min(time, (this.frameCache?.endTime ?? Infinity) - HALF_MILLISECOND));
  }

  #applyPendingSteps() {
    let frame;
    while (this.#pendingSteps && (frame = this.frameCache?.getFrame(this.time, 1))) {
      const time = this.#clampTime(this.#pendingSteps > 0 ? frame.endTime : frame.time - HALF_MILLISECOND);
      this.time = this.frameCache.getFrame(time, 1)?.time ?? time;
      this.#pendingSteps -= Math.sign(this.#pendingSteps);
    }
  }

  // Returns the block ranges to fetch, in order of priority.
  #planPrefetch() {
    const currentBlock = getBlockIndex(this.time);
    const stride = this.#stride;
    // In reverse every request costs a seek, so requests have the maximum length.
    const count = this.direction < 0 ? MAX_BLOCKS_PER_REQUEST : Math.min(stride, MAX_BLOCKS_PER_REQUEST);
    const createRange = (offset) => ({ first: currentBlock - (currentBlock % count) + offset * count, count, stride });
    if (this.direction < 0) return [0, -1, -2].map(createRange).filter((range) => range.first >= 0);
    const ranges = Array.from({ length: PREFETCH_REQUEST_COUNT }, (_, offset) => createRange(offset));
    const nextSpanStarts = this.spanStarts.filter((start) => start > this.time).slice(0, PREFETCH_SPAN_COUNT);
    return [...ranges, ...nextSpanStarts.map((start) => ({ first: getBlockIndex(start), count: 1, stride: 1 }))];
  }
}
