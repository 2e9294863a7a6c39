// Pure edits of a sorted list of [start, end]. Each returns the new list, or a falsy value if it does not apply.
// A frame lasts from `time` to `endTime`.

function mergeSpans(spans) {
  const merged = [];
  for (const [start, end] of spans.filter(([a, b]) => a < b).sort(([a], [b]) => a - b)) {
    const last = merged.at(-1);
    if (last && start <= last[1]) last[1] = Math.max(last[1], end);
    else merged.push([start, end]);
  }
  return merged;
}

export const overlapsFrame = ([start, end], { time, endTime }) => time < end && (start < endTime || start <= time);

export function addSpan(spans, firstFrame, secondFrame) {
  const [start, end] = [Math.min(firstFrame.time, secondFrame.time), Math.max(firstFrame.endTime, secondFrame.endTime)];
  return start < end && mergeSpans([...spans, [start, end]]);
}

// Moves the start of the span at `frame`, or else of the next span.
export function moveSpanStart(spans, frame) {
  const target = spans.find(([, end]) => frame.time < end);
  return target && mergeSpans(spans.map((span) => (span === target ? [frame.time, span[1]] : span)));
}

// Moves the end of the span at `frame`, or else of the previous span.
export function moveSpanEnd(spans, frame) {
  const target = spans.findLast(([start]) => start < frame.endTime);
  return target && mergeSpans(spans.map((span) => (span === target ? [span[0], frame.endTime] : span)));
}

export function removeSpan(spans, frame) {
  const target = spans.findLast((span) => overlapsFrame(span, frame));
  return target && spans.filter((span) => span !== target);
}
