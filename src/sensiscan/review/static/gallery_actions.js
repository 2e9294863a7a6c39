// The gallery's actions. A bulk decision names its concept and its exceptions, and needs consent.

import { requireConsent } from "./dialog.js";
import { showInfo } from "./errors.js";
import { formatConcept, formatCount, pluralize } from "./formatting.js";
import { position } from "./location.js";

const VERBS = { confirmed: "Confirm", rejected: "Reject", undecided: "Withdraw the decision on" };

function describeCount(items, isIncluded, label) {
  const count = items.filter(isIncluded).length;
  return count && `${label}: ${formatCount(count)}`;
}

export function createGalleryActions(config, gallery, listing, writer) {
  function getSelectedItems() {
    if (!gallery.selection.size) throw new Error("Select files first.");
    return [...gallery.selection.values()];
  }

  async function saveBulkChange(items, description, details, buildChange) {
    const pageIds = new Set(listing.items.map(({ id }) => id));
    const isStacked = !position.group && !position.unstacked;
    await requireConsent(`${description} in ${pluralize(items.length, "file")}?`, description, [
      ...details,
      describeCount(items, ({ id }) => !pageIds.has(id), "Not on this page"),
      describeCount(items, ({ stackSize }) => isStacked && stackSize > 1, "Stacks, in which only the top file is decided"),
    ]);
    await writer.saveChanges(items, buildChange);
    showInfo(`Saved for ${pluralize(items.length, "file")}.`);
    clearSelection();
  }

  function saveBulkDecision(outcome) {
    const [items, { concept }] = [getSelectedItems(), gallery];
    if (!concept) throw new Error("The selected files rank by different concepts. Choose the one to decide.");
    const getLane = (item) => item.lanes.find((lane) => lane.concept === concept) ?? { spans: [] };
    const isConfirming = outcome === "confirmed";
    const videos = isConfirming ? items.filter((item) => !item.isPicture) : [];
    const emptied = videos.find((item) => getLane(item).isDraft && !getLane(item).spans.length);
    if (emptied) throw new Error(`You removed every span of ${emptied.name}. Decide it on its own.`);
    const details = [
      describeCount(videos, (item) => getLane(item).spans.length, "Videos confirmed with all their spans"),
      describeCount(videos, (item) => !getLane(item).spans.length, "Videos without spans, confirmed as a whole"),
      describeCount(items, (item) => getLane(item).verdict !== "flagged", `Not flagged for ${formatConcept(concept)}`),
      describeCount(items, (item) => (getLane(item).outcome ?? outcome) !== outcome, "Earlier decisions that this replaces"),
      describeCount(items, (item) => item.status, "Not fully examined"),
    ];
    return saveBulkChange(items, `${VERBS[outcome]} ${formatConcept(concept)}`, details, (item) => {
      const spans = isConfirming ? getLane(item).spans : [];
      return { type: "decision", concept, outcome, spans, isWholeFile: !spans.length };
    });
  }

  function clearSelection() {
    gallery.selection.clear();
    gallery.chosenConcept = null;
  }

  return {
    moveCursorLeft: () => gallery.moveCursor(gallery.cursorIndex - 1),
    moveCursorRight: () => gallery.moveCursor(gallery.cursorIndex + 1),
    moveCursorUp: () => gallery.moveCursor(gallery.cursorIndex - gallery.columnCount),
    moveCursorDown: () => gallery.moveCursor(gallery.cursorIndex + gallery.columnCount),
    toggleTile(index) {
      if (index) gallery.setCursor(Number(index));
      const item = listing.items[gallery.cursorIndex];
      if (item && !gallery.selection.delete(item.id)) gallery.selectItems([item]);
    },
    selectRange(index) {
      const [first, last] = [gallery.cursorIndex, Number(index)].sort((a, b) => a - b);
      gallery.selectItems(listing.items.slice(first, last + 1));
      gallery.setCursor(Number(index));
    },
    selectPage: () => gallery.selectItems(listing.items),
    selectAll: async () => gallery.selectItems(await listing.fetchAllItems()),
    clearSelection,
    cancelInput: clearSelection,
    selectLane(concept) {
      gallery.chosenConcept = concept || config.concepts[(config.concepts.indexOf(gallery.concept) + 1) % config.concepts.length];
    },
    confirmConcept: () => saveBulkDecision("confirmed"),
    rejectConcept: () => saveBulkDecision("rejected"),
    clearDecision: () => saveBulkDecision("undecided"),
    setCategory(value) {
      const [items, category] = [getSelectedItems(), value === "none" ? null : Number(value)];
      const name = config.categories.find(([number]) => number === category)?.[1];
      if (category !== null && name === undefined) throw new Error(`The lab's scheme has no category ${category}.`);
      const description = category === null ? "Clear the category" : `Set category ${category}${name && ` (${name})`}`;
      const details = [describeCount(items, (item) => (item.category ?? category) !== category, "Earlier categories that this replaces")];
      return saveBulkChange(items, description, details, () => ({ type: "category", category }));
    },
  };
}
