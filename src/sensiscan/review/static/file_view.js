// The open file: its player, its timeline, and when a frame may be drawn unblurred.

import { getJson } from "./api.js";
import { AudioPlayer } from "./audio_player.js";
import { getElement, setText } from "./dom.js";
import { showError } from "./errors.js";
import { formatDuration } from "./formatting.js";
import { FrameRenderer } from "./frame_renderer.js";
import { getStartTime, selectMainLane } from "./items.js";
import { savePosition } from "./location.js";
import { renderFile, renderQueue } from "./panels.js";
import { Player } from "./player.js";
import { overlapsFrame } from "./spans.js";
import { TimelineView } from "./timeline_view.js";

const MAX_TICK_SECONDS = 0.1;
const POSITION_INTERVAL_MILLISECONDS = 500;

export class FileView {
  item = null; // the selected row of the listing
  file = null; // its details; null until they have loaded
  detailsRequest = null;
  concept = null; // the one that decisions and span edits apply to
  anchorFrame = null; // the first boundary of the span being marked
  isSafePlayback = false;
  renderer = new FrameRenderer(getElement("frame"), (frame) => this.#canShowClear(frame));
  player = new Player(this.renderer);
  audio = new AudioPlayer();
  #timeline = new TimelineView(getElement("timeline"), (time) => this.player.seek(time));
  #drawnTimelineState = "";

  constructor(config, listing, unblurHold, noteEditor) {
    Object.assign(this, { config, listing, unblurHold, noteEditor });
    requestAnimationFrame((timestamp) => this.#runAnimationFrame(timestamp, timestamp));
    setInterval(() => this.item && savePosition({ time: this.player.time }), POSITION_INTERVAL_MILLISECONDS);
  }

  get lanes() {
    return this.file?.lanes ?? [];
  }

  get lane() {
    return this.lanes.find(({ concept }) => concept === this.concept);
  }

  get index() {
    return this.listing.items.findIndex(({ id }) => id === this.item?.id);
  }

  // Without an item, this closes the file.
  openItem(item, { time, concept } = {}) {
    Object.assign(this, { item, file: null, anchorFrame: null, isSafePlayback: false });
    this.unblurHold.release();
    this.audio.disable();
    this.player.open(item, time ?? (item ? getStartTime(item) : 0));
    this.noteEditor.showText("");
    this.render();
    getElement("queue").children[this.index]?.scrollIntoView({ block: "nearest" });
    document.querySelector("aside").scrollTop = 0;
    if (item) savePosition({ file: item.id, time: this.player.time, lane: null });
    const request = (this.detailsRequest = item && this.#loadDetails(item, concept, () => this.detailsRequest === request).catch(showError));
  }

  selectConcept(concept) {
    Object.assign(this, { concept, anchorFrame: null });
    savePosition({ lane: concept });
  }

  // Updates what a write cannot overwrite. The version stays, so that a change made elsewhere is still detected.
  async refreshDetails() {
    const { file } = this;
    const { notice, metadata, safePlayback, curves } = await getJson(`files/${file.id}`);
    Object.assign(file, { notice, metadata, safePlayback, curves });
    this.render();
  }

  render() {
    this.player.spanStarts = (this.lane?.spans.length ? [this.lane] : this.lanes).flatMap(({ spans }) => spans.map(([start]) => start)).sort((a, b) => a - b);
    renderQueue(this.listing.items, this.index, this.config);
    renderFile(this.item, this.file, this.lane, this.config);
    this.noteEditor.renderState();
    this.#drawnTimelineState = "";
    this.drawFrame();
  }

  drawFrame() {
    const { renderer, isSafePlayback } = this;
    renderer.draw();
    const view = renderer.isClear ? "clear" : renderer.frame ? "blurred" : "";
    const clear = isSafePlayback && !this.unblurHold.scope ? "Safe playback" : "Clear";
    const blurred = isSafePlayback ? "Safe playback: blurred here" : "Blurred";
    Object.assign(getElement("viewport").dataset, { view, time: renderer.frame?.time ?? "" });
    setText("view-label", { clear, blurred }[view]);
  }

  async #loadDetails(item, concept, isCurrent) {
    const file = await getJson(`files/${item.id}`);
    if (!isCurrent()) return;
    this.file = file;
    this.noteEditor.showText(file.note ?? "");
    this.selectConcept((file.lanes.find((lane) => lane.concept === concept) ?? selectMainLane(file))?.concept);
    this.render();
    if (file.duration || file.isPicture) return;
    getJson(`files/${item.id}/duration`).then(
      ({ duration }) => isCurrent() && (this.player.declaredDuration = duration),
      () => {}, // The player reports the same error.
    );
  }

  #canShowClear(frame) {
    if (this.config.noBlur || this.unblurHold.scope) return true;
    if (!this.isSafePlayback || !this.file) return false;
    const frameEnd = Math.min(frame.endTime, this.file.duration);
    const isMarked = this.lanes.some((lane) => lane.spans.some((span) => overlapsFrame(span, frame)));
    return !isMarked && this.file.safePlayback.clearSpans.some(([start, end]) => start <= frame.time && frame.time < end && frameEnd <= end);
  }

  #drawControls() {
    const { player, file, anchorFrame } = this;
    const { frameCache, time, duration, isPlaying, speed } = player;
    const hasFailed = frameCache?.errorMessage && player.isBuffering;
    const playbackError = hasFailed ? `This file cannot be displayed: ${frameCache.errorMessage}` : null;
    setText("placeholder", this.listing.total === 0 ? "No file matches." : playbackError);
    setText("play", isPlaying ? "Pause" : "Play");
    setText("current-time", formatDuration(time, 3));
    setText("duration", `/ ${formatDuration(duration)}`);
    setText("speed", `${speed}×`);
    setText("player-state", frameCache && player.isBuffering && !hasFailed ? "loading…" : "");
    setText("mark", anchorFrame ? "End the span" : "New span");
    setText("track", `${file?.isPicture ? "Page" : "Track"} ${(frameCache?.track ?? 0) + 1} of ${file?.trackCount}`);
    getElement("track").hidden = !(file?.trackCount > 1);
    getElement("mark").ariaPressed = Boolean(anchorFrame);
    getElement("reverse").ariaPressed = isPlaying && player.direction < 0;
    getElement("safe-playback").ariaPressed = this.isSafePlayback;
    getElement("audio").ariaPressed = this.audio.fileId !== null;
    const timelineState = [time, duration, this.#timeline.canvas.clientWidth, devicePixelRatio].join();
    if (timelineState === this.#drawnTimelineState) return;
    this.#drawnTimelineState = timelineState;
    const lanes = this.lanes.map((lane) => ({ ...lane, curves: file.curves[lane.concept] ?? [] }));
    const [activeLaneIndex, hasScores] = [this.lanes.indexOf(this.lane), this.config.mode === "review"];
    this.#timeline.draw({ lanes, activeLaneIndex, duration, time, anchorTime: anchorFrame?.time, hasScores });
  }

  #runAnimationFrame(timestamp, previousTimestamp) {
    requestAnimationFrame((nextTimestamp) => this.#runAnimationFrame(nextTimestamp, timestamp));
    if (getElement("file-view").hidden) return;
    const { player } = this;
    player.advanceTime(Math.min((timestamp - previousTimestamp) / 1000, MAX_TICK_SECONDS));
    this.audio.followPlayer(player);
    const nextItem = this.listing.items[this.index + 1];
    if (nextItem && (this.renderer.frame || player.frameCache?.errorMessage)) player.prefetchFile(nextItem, getStartTime(nextItem));
    this.drawFrame();
    this.#drawControls();
  }
}
