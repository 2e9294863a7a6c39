// Draws one lane for each concept: the models' scores, and below them the editable spans.

import { formatDuration } from "./formatting.js";

const RULER_HEIGHT = 22;
const SCORE_HEIGHT = 34;
const SPAN_HEIGHT = 8;
const LANE_HEIGHT = SCORE_HEIGHT + SPAN_HEIGHT + 12;
const MIN_TICK_SPACING_PIXELS = 70;
const TICK_INTERVALS_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600];

const getColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export class TimelineView {
  #duration = 1;
  #colourCache = {};

  constructor(canvas, onSeek) {
    this.canvas = canvas;
    const seekToPointer = (event) => onSeek((event.offsetX / canvas.clientWidth) * this.#duration);
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      seekToPointer(event);
    });
    canvas.addEventListener("pointermove", (event) => event.buttons && seekToPointer(event));
  }

  draw({ lanes, activeLaneIndex, duration, time, anchorTime, hasScores }) {
    const { canvas } = this;
    const [width, height] = [canvas.clientWidth, RULER_HEIGHT + Math.max(1, lanes.length) * LANE_HEIGHT];
    this.#duration = duration || 1;
    canvas.style.height = `${height}px`;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const context = (this.context = canvas.getContext("2d"));
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    this.#drawRuler(width);
    lanes.forEach((lane, index) => {
      const top = RULER_HEIGHT + index * LANE_HEIGHT;
      this.#drawBar("panel", 0, this.#duration, top, SCORE_HEIGHT + SPAN_HEIGHT + 4);
      if (hasScores) this.#drawScores(lane, top);
      const [spanTop, spanHeight] = hasScores ? [top + SCORE_HEIGHT + 4, SPAN_HEIGHT] : [top + 20, SCORE_HEIGHT + SPAN_HEIGHT - 16];
      const colourName = lane.isDraft ? "accent" : lane.outcome === "rejected" ? "muted" : "flagged";
      for (const [start, end] of lane.spans) this.#drawBar(colourName, start, end, spanTop, spanHeight);
      if (index === activeLaneIndex && anchorTime !== undefined) {
        this.#drawBar("accent", Math.min(anchorTime, time), Math.max(anchorTime, time), spanTop, spanHeight);
      }
      this.#drawLabel(lane.concept, top, index === activeLaneIndex);
    });
    context.fillStyle = getColour("text");
    context.fillRect(Math.min(this.#getX(time), width - 2), RULER_HEIGHT - 6, 2, height - RULER_HEIGHT + 2);
  }

  #getX(time) {
    return Math.round((time / this.#duration) * this.canvas.clientWidth);
  }

  #drawBar(colourName, start, end, top, height) {
    this.context.fillStyle = this.#colourCache[colourName] ??= getColour(colourName);
    this.context.fillRect(this.#getX(start), top, Math.max(1, this.#getX(end) - this.#getX(start)), height);
  }

  #drawRuler(width) {
    const minInterval = (MIN_TICK_SPACING_PIXELS * this.#duration) / Math.max(width, MIN_TICK_SPACING_PIXELS);
    const interval = TICK_INTERVALS_SECONDS.find((seconds) => seconds >= minInterval) ?? Math.ceil(minInterval / 3600) * 3600;
    for (let time = 0; time < this.#duration; time += interval) {
      this.#drawBar("muted", time, time, 4, RULER_HEIGHT - 8);
      if (this.#getX(time) < width - 44) this.context.fillText(formatDuration(time), this.#getX(time) + 5, 13);
    }
  }

  // Unscored seconds are tinted, so that they cannot be mistaken for a low score.
  #drawScores(lane, top) {
    const { context } = this;
    const drawUnscored = (start, end) => {
      context.globalAlpha = 0.22;
      this.#drawBar("warning", start, end, top, SCORE_HEIGHT);
    };
    if (!lane.curves.length) drawUnscored(0, this.#duration);
    for (const { scores, binSeconds, threshold } of lane.curves) {
      scores.forEach((score, index) => {
        const [start, end] = [index * binSeconds, (index + 1) * binSeconds];
        if (score === null) return drawUnscored(start, end);
        const height = Math.max(1, score * SCORE_HEIGHT);
        context.globalAlpha = score >= threshold ? 0.6 : 0.35;
        this.#drawBar(score >= threshold ? "flagged" : "muted", start, end, top + SCORE_HEIGHT - height, height);
      });
      const curveEnd = scores.length * binSeconds;
      if (curveEnd < this.#duration - 0.1) drawUnscored(curveEnd, this.#duration);
      context.globalAlpha = 0.45;
      this.#drawBar("muted", 0, this.#duration, Math.round(top + SCORE_HEIGHT * (1 - threshold)), 1);
    }
    context.globalAlpha = 1;
  }

  #drawLabel(text, top, isActive) {
    const { context } = this;
    Object.assign(context, { strokeStyle: getColour("panel"), lineWidth: 3, lineJoin: "round" });
    context.strokeText(text, 6, top + 13);
    context.fillStyle = getColour(isActive ? "accent" : "muted");
    context.fillText(text, 6, top + 13);
  }
}
