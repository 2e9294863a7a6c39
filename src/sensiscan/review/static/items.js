// What the queue and the gallery derive from a listed file.

import { createLabel } from "./dom.js";
import { formatConcept } from "./formatting.js";
import { position } from "./location.js";

const isOpenFlag = (lane) => lane.verdict === "flagged" && !lane.outcome;

// The filtered concept, else an undecided flag, else the concept that ranks the file.
export function selectMainLane({ lanes }) {
  const sorted = lanes.toSorted((a, b) => isOpenFlag(b) - isOpenFlag(a) || b.priority - a.priority);
  return lanes.find((lane) => lane.concept === position.concept) ?? sorted[0];
}

export const getStartTime = (item) => (item.isPicture ? 0 : (selectMainLane(item)?.spans[0]?.[0] ?? 0));

export function createScoreLabel({ lanes }) {
  const lane = lanes.find(({ concept }) => concept === position.concept) ?? lanes.toSorted((a, b) => b.priority - a.priority)[0];
  return createLabel(`score ${lane?.verdict === "flagged" ? "flagged" : "muted"}`, lane?.score?.toFixed(2));
}

export function createTags(item, config) {
  const isAnnotating = config.mode === "annotate";
  const lanes = isAnnotating ? [] : item.lanes.filter((lane) => lane.outcome || lane.verdict === "flagged");
  const categoryName = config.categories?.find(([number]) => number === item.category)?.[1];
  const tags = [
    ...lanes.map(({ concept, outcome }) => [`${formatConcept(concept)} ${outcome ?? ""}`.trim(), outcome ?? "flagged"]),
    [item.verdict !== "flagged" && item.verdict?.replace("_", " "), item.verdict],
    [item.status, "inconclusive"],
    [item.origin, ""],
    [item.annotationLabel, ""],
    [Number.isInteger(item.category) && (categoryName ? `${item.category} ${categoryName}` : `category ${item.category}`), ""],
    [item.note && "note", ""],
    [item.hasConflict && "conflict", "inconclusive"],
    [item.lanes.some((lane) => lane.isDraft) && "unsigned spans", "draft"],
    [position.group && item.isLikelyOriginal && "likely original", "draft"],
  ];
  return tags.filter(([text]) => text).map(([text, className]) => createLabel(`tag ${className}`, text));
}
