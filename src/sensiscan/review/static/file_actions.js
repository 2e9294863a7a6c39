// The actions on the open file. In a review, a span edit is only a draft: nothing but Confirm signs it.

import { requireConsent } from "./dialog.js";
import { formatConcept, pluralize } from "./formatting.js";
import * as spans from "./spans.js";

const SKIP_SECONDS = 5;
// "Previous span" passes over a span that started less than this long ago.
const PREVIOUS_SPAN_TOLERANCE_SECONDS = 1;

export function createFileActions(config, view, writer) {
  const { player, noteEditor } = view;
  const isAnnotating = config.mode === "annotate";
  const saveChange = (change) => writer.saveChanges([view.file], () => change);
  const saveDecision = (outcome, fields) => saveChange({ type: "decision", concept: view.lane.concept, outcome, ...fields });

  function playFrom(time) {
    if (time === undefined) return;
    player.seek(time);
    player.play(1);
  }

  function saveSpans(newSpans) {
    if (isAnnotating) return saveChange({ outcome: newSpans.length ? "confirmed" : "undecided", spans: newSpans });
    return saveChange({ type: "draft", concept: view.lane.concept, spans: newSpans });
  }

  function editSpans(applyEdit, failureMessage) {
    if (view.file.isPicture) throw new Error("A picture has no spans.");
    const editedSpans = applyEdit(view.lane.spans, player.currentFrame);
    if (!editedSpans) throw new Error(failureMessage);
    return saveSpans(editedSpans);
  }

  async function replaceAnnotation(outcome, newSpans, verb) {
    const count = view.lane.spans.length;
    if (count) await requireConsent(`${verb}? This replaces ${pluralize(count, "span")}.`, verb);
    return saveChange({ outcome, spans: newSpans });
  }

  async function confirmWholeFile() {
    if (isAnnotating) {
      if (!(player.declaredDuration || player.frameCache.endTime)) throw new Error("The duration is not known yet.");
      return replaceAnnotation("confirmed", [[0, player.duration]], "Mark the whole video");
    }
    const question = `Confirm ${formatConcept(view.lane.concept)} for the whole of ${view.file.name}?`;
    await requireConsent(question, "Confirm the whole video", ["No spans are recorded, so every second counts as confirmed."]);
    return saveDecision("confirmed", { isWholeFile: true });
  }

  function saveNote(text) {
    noteEditor.showText(text);
    return saveChange({ type: "note", text });
  }

  return {
    playPreviousSpan() {
      playFrom(player.spanStarts.findLast((start) => start < player.time - PREVIOUS_SPAN_TOLERANCE_SECONDS) ?? player.spanStarts[0]);
    },
    // While paused, a span that starts at the playhead has not been played yet.
    playNextSpan: () => playFrom(player.spanStarts.find((start) => start > player.time || (start === player.time && !player.isPlaying))),
    playFromTime: (time) => playFrom(Number(time)),
    togglePlayback: () => (player.isPlaying ? player.pause() : player.play(1)),
    toggleReversePlayback: () => (player.isPlaying && player.direction < 0 ? player.pause() : player.play(-1)),
    stepBackward: () => player.stepFrames(-1),
    stepForward: () => player.stepFrames(1),
    skipBackward: () => player.seek(player.time - SKIP_SECONDS),
    skipForward: () => player.seek(player.time + SKIP_SECONDS),
    decreaseSpeed: () => player.changeSpeed(-1),
    increaseSpeed: () => player.changeSpeed(1),
    toggleAudio: () => (view.audio.fileId === null && !view.file.isPicture ? view.audio.enable(view.file.id) : view.audio.disable()),
    selectNextTrack() {
      if (view.file.trackCount < 2) return;
      view.unblurHold.release();
      player.open(view.file, player.time, (player.frameCache.track + 1) % view.file.trackCount);
    },
    toggleSafePlayback() {
      const { disabledReason } = view.file.safePlayback;
      view.isSafePlayback = !view.isSafePlayback && !disabledReason;
      if (disabledReason) throw new Error(`Safe playback is unavailable for this file: ${disabledReason}.`);
    },
    selectLane: (concept) => view.selectConcept(concept || view.lanes[(view.lanes.indexOf(view.lane) + 1) % view.lanes.length].concept),
    confirmConcept() {
      const { lane, file } = view;
      if (isAnnotating) return confirmWholeFile();
      if (view.anchorFrame) throw new Error("Not confirmed: a span is still being marked. End it, or cancel it with Esc.");
      if (lane.spans.length || file.isPicture) return saveDecision("confirmed", { spans: lane.spans });
      if (lane.isDraft) throw new Error("Not confirmed: you removed every span. Mark one, reject the concept, or choose Whole video.");
      return confirmWholeFile();
    },
    confirmWholeFile,
    rejectConcept: () => (isAnnotating ? replaceAnnotation("rejected", [], "Mark the video negative") : saveDecision("rejected")),
    clearDecision: () => (isAnnotating ? replaceAnnotation("undecided", [], "Clear the annotation") : saveDecision("undecided")),
    setCategory(digit) {
      const category = view.file.category === Number(digit) ? null : Number(digit);
      const isInScheme = config.categories.some(([number]) => number === category);
      if (category !== null && !isInScheme) throw new Error(`The lab's scheme has no category ${category}.`);
      return saveChange({ type: "category", category });
    },
    setNote: (text) => saveChange({ type: "note", text }),
    appendToNote: (text) => (text ? saveNote(`${view.file.note}\n${text}`.trim()) : noteEditor.showText(view.file.note)),
    markSpanBoundary() {
      const firstFrame = view.anchorFrame;
      view.anchorFrame = firstFrame || view.file.isPicture ? null : player.currentFrame;
      if (firstFrame) return editSpans((current, frame) => spans.addSpan(current, firstFrame, frame), "No frame has loaded yet, so none can be marked.");
    },
    cancelInput: () => (view.anchorFrame = null),
    moveSpanStart: () => editSpans(spans.moveSpanStart, "There is no span at or after the playhead. M marks one."),
    moveSpanEnd: () => editSpans(spans.moveSpanEnd, "There is no span at or before the playhead. M marks one."),
    removeSpan: () => editSpans(spans.removeSpan, "There is no span at the playhead."),
    removeListedSpan: (start) => editSpans((current) => current.filter((span) => span[0] !== Number(start))),
    discardDraft: () => saveSpans(null),
    restoreModelSpans: () => saveSpans(view.lane.modelSpans),
  };
}
