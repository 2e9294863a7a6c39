// Renders the header, the filters, the queue and the side panel of the open file.

import { createActionElement, createElement, createLabel, getElement, setText, updateChildren } from "./dom.js";
import { formatConcept, formatCount, formatDuration, pluralize } from "./formatting.js";
import { createScoreLabel, createTags } from "./items.js";
import { position } from "./location.js";

const formatProgress = ({ reviewed, left }) => `${formatCount(reviewed)} reviewed, ${formatCount(left)} left`;

export function renderConfig({ mode, title, examiner, concepts = [], exhibits = [], categories = [] }) {
  document.body.className = mode;
  setText("title", title);
  setText("examiner", examiner && `Examiner: ${examiner}`);
  const { elements } = getElement("filters");
  elements.concept.append(...concepts.map((name) => new Option(formatConcept(name), name)));
  elements.exhibit.append(...exhibits.map(([id, name]) => new Option(name, id)));
  const createButton = ([number, name]) => createActionElement("button", "setCategory", number, {}, `${number} ${name}`.trim());
  getElement("categories").append(...categories.map(createButton));
  getElement("bulk-categories").append(...categories.map(createButton), createActionElement("button", "setCategory", "none", {}, "Clear"));
}

export function renderFilters() {
  for (const element of getElement("filters").elements) {
    if (element.type === "checkbox") element.checked = !position.unstacked;
    else if (element.name) element.classList.toggle("active", Boolean((element.value = position[element.name] ?? "")));
  }
  getElement("filters").hidden = Boolean(position.group);
  getElement("stack-bar").hidden = !position.group;
}

export function renderPager({ offset, items, total }) {
  setText("page-range", total ? `${formatCount(offset + 1)}–${formatCount(offset + items.length)} of ${formatCount(total)}` : "");
  getElement("previous-page").disabled = !offset;
  getElement("next-page").disabled = offset + items.length >= total;
}

export function renderSummary({ counts, warnings, footnote }) {
  const createCount = ([name, ...values]) => createElement("span", {}, createElement("b", {}, formatConcept(name)), values.join(", "));
  getElement("counts").replaceChildren(...counts.map(createCount));
  getElement("warnings").replaceChildren(...warnings.map((text) => createElement("li", {}, text)));
  getElement("warnings-section").hidden = !warnings.length;
  setText("warnings-count", `${pluralize(warnings.length, "warning")}: ${warnings[0]}`);
  setText("footnote", footnote);
}

export function renderStatus({ progress, listingProgress, draftCount, hasNewResults }) {
  Object.assign(getElement("progress-bar"), { max: progress.reviewed + progress.left || 1, value: progress.reviewed });
  setText("progress", `${progress.label}: ${formatProgress(progress)}`);
  setText("listing-progress", listingProgress ? `This list: ${formatProgress(listingProgress)}` : "");
  setText("drafts", `Unsigned spans in ${pluralize(draftCount ?? 0, "file")}`);
  getElement("drafts").hidden = !draftCount;
  getElement("new-results").hidden = !hasNewResults;
}

export function renderUndo(entry) {
  setText("undo", entry ? `Undo: ${entry.label}` : "Undo");
  Object.assign(getElement("undo"), { disabled: !entry, title: entry ? `Undo (Z): ${entry.label}` : "" });
}

export function renderQueue(items, selectedIndex, config) {
  const rows = getElement("queue");
  if (rows.children.length !== items.length) {
    rows.replaceChildren(...items.map((_, index) => createActionElement("li", "openRow", index, { className: "summary" })));
  }
  items.forEach((item, index) => {
    const row = Object.assign(rows.children[index], { ariaCurrent: index === selectedIndex, title: `${item.directory}/${item.name}` });
    const state = [item.id, item.version, position.listingId].join();
    if (row.dataset.state === state) return;
    row.dataset.state = state;
    const stackTag = item.stackSize > 1 && !position.group && createLabel("tag", `${formatCount(item.stackSize)} similar`);
    row.replaceChildren(
      createLabel("name", item.name),
      createScoreLabel(item),
      createElement("span", { className: "directory" }, createElement("bdi", {}, item.directory)),
      createLabel("duration", item.duration && formatDuration(item.duration)),
      createElement("span", { className: "tags" }, ...createTags(item, config), stackTag),
    );
  });
}

export function renderFile(item, file, activeLane, { mode }) {
  setText("name", item?.name);
  setText("directory", item?.directory);
  setText("notice", file?.notice);
  getElement("file-view").classList.toggle("picture", Boolean(item?.isPicture));
  const stackButton = Object.assign(getElement("open-stack"), { hidden: !(item?.stackSize > 1) || Boolean(position.group) });
  stackButton.dataset.value = item?.group ?? "";
  setText("open-stack", `${item?.stackSize} similar`);
  updateChildren(getElement("lanes"), ...(file?.lanes ?? []).map((lane) => createLaneRow(lane, lane === activeLane)));
  getElement("decision").disabled = !(file?.canDecide && activeLane);
  if (mode === "review") setText("confirm", `Confirm ${formatConcept(activeLane?.concept ?? "")}`);
  getElement("confirm").ariaPressed = activeLane?.outcome === "confirmed" && !activeLane.isDraft;
  for (const id of ["reject", "negative"]) getElement(id).ariaPressed = activeLane?.outcome === "rejected";
  getElement("withdraw").disabled = !activeLane?.outcome;
  updateChildren(getElement("spans"), ...(activeLane?.spans ?? []).map(createSpanRow));
  updateChildren(getElement("lane-state"), ...(activeLane && mode === "review" ? createLaneState(activeLane, file) : []));
  const entries = (file?.metadata ?? []).flatMap(([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, value)]);
  updateChildren(getElement("metadata"), ...entries);
  for (const button of getElement("categories").children) button.ariaPressed = button.dataset.value === String(file?.category);
}

// Every row has the same height whether it is active or not, so that no button moves under the pointer.
function createLaneRow(lane, isActive) {
  const verdict = lane.isBorderline ? "borderline" : (lane.verdict?.replace("_", " ") ?? "not examined");
  return createActionElement(
    "button",
    "selectLane",
    lane.concept,
    { className: "lane", ariaCurrent: isActive },
    createElement("b", {}, formatConcept(lane.concept)),
    lane.outcome && createLabel(`tag ${lane.outcome}`, lane.outcome),
    createLabel(`tag ${lane.verdict ?? "inconclusive"}`, verdict),
    lane.score?.toFixed(2),
  );
}

function createSpanRow([start, end]) {
  return createElement(
    "li",
    {},
    createActionElement("button", "playFromTime", start, { title: "Play" }, `${formatDuration(start, 2)} – ${formatDuration(end, 2)}`),
    createActionElement("button", "removeListedSpan", start, { title: "Remove this span (Del)" }, "Remove"),
  );
}

function createLaneState(lane, file) {
  const isWholeVideo = lane.outcome === "confirmed" && !lane.isDraft && !lane.spans.length && !file.isPicture;
  const differsFromModel = lane.modelSpans.length > 0 && String(lane.spans) !== String(lane.modelSpans);
  return [
    lane.pages.length > 0 && createLabel("flagged", `Flagged pages: ${lane.pages.join(", ")}`),
    lane.isDraft && createLabel("draft", "These spans are not signed until you confirm."),
    lane.decidedBy && createLabel("muted", `${lane.outcome}${isWholeVideo ? " as a whole" : ""} by ${lane.decidedBy}`),
    lane.isDraft && createActionElement("button", "discardDraft", "", {}, "Discard edits"),
    differsFromModel && createActionElement("button", "restoreModelSpans", "", {}, "Use the model's spans"),
  ];
}
