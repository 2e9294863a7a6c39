// The controller. Every input becomes a named action; the server holds every edit and the URL holds the position.

import { ActionAbortedError, ActionQueue } from "./action_queue.js";
import { getJson } from "./api.js";
import { ChangeWriter } from "./change_writer.js";
import { getElement } from "./dom.js";
import { addPersistentError, dismissErrors, showError } from "./errors.js";
import { createFileActions } from "./file_actions.js";
import { FileView } from "./file_view.js";
import { createGalleryActions } from "./gallery_actions.js";
import { GalleryView } from "./gallery_view.js";
import { listenToKeyboard, REPEATABLE_ACTIONS, showKeyLegend } from "./keyboard.js";
import { FILTER_NAMES, Listing, PAGE_SIZE, updateItem } from "./listing.js";
import { position, savePosition } from "./location.js";
import { NoteEditor } from "./note_editor.js";
import { renderConfig, renderFilters, renderPager, renderSummary } from "./panels.js";
import { UnblurHold } from "./unblur_hold.js";

const STATUS_INTERVAL_MILLISECONDS = 5000;
// The second click of a double click runs only these, so it cannot sign or undo anything.
const MULTI_CLICK_ACTIONS = [
  ...REPEATABLE_ACTIONS, "toggleTile", "showPreviousPage", "showNextPage", "decreaseSpeed", "increaseSpeed", "playPreviousSpan", "playNextSpan",
];
// The examiner cannot know which files these will display, so a key that is pressed meanwhile does not apply to them.
const LIST_ACTIONS = ["restorePosition", "setFilters", "showDrafts", "refreshList", "openStack", "closeStack"];

let viewRevision = 0; // incremented whenever other files are displayed
let mouseDownRevision = 0;
let firstClickElement = null; // the action element under the first click of a double click

const config = await getJson("config");
const listing = new Listing();
const queue = new ActionQueue(runAction);
const writer = new ChangeWriter(handleChangedItems);
const unblurHold = new UnblurHold(drawViews, () => {
  fileView.isSafePlayback = false;
  fileView.audio.disable();
});
const noteEditor = new NoteEditor(() => (queue.pendingActions.some(({ name }) => name in NAVIGATION_ACTIONS) ? null : fileView.file), handleInput);
const fileView = new FileView(config, listing, unblurHold, noteEditor);
const gallery = new GalleryView(config, listing, unblurHold);
const VIEW_ACTIONS = {
  file: createFileActions(config, fileView, writer),
  gallery: createGalleryActions(config, gallery, listing, writer),
};

function getView() {
  return config.mode === "annotate" || position.view === "file" ? "file" : "gallery";
}

function drawViews() {
  fileView.drawFrame();
  gallery.drawTiles();
}

// Shows the loaded page in `view`, at the file that `position` names if it is on the page.
function showView(view, openOptions) {
  viewRevision++;
  savePosition({ view, time: null, lane: null });
  unblurHold.release();
  for (const name of ["file", "gallery"]) {
    getElement(`${name}-view`).hidden = name !== view;
    getElement(`show-${name}`).ariaPressed = name === view;
  }
  renderFilters();
  renderPager(listing);
  const item = listing.items.find(({ id }) => String(id) === String(position.file)) ?? listing.items[0];
  fileView.openItem(view === "file" ? item : null, openOptions);
  if (view === "gallery") gallery.showPage();
  else gallery.hide();
}

function openItem(item, openOptions) {
  if (!item) return;
  savePosition({ file: item.id });
  showView("file", openOptions);
}

async function showPage(offset, selectItem = (items) => items[0]) {
  if (offset < 0 || offset >= listing.total) throw new Error(`This is the ${offset < 0 ? "start" : "end"} of the list.`);
  await listing.loadPage(offset);
  savePosition({ file: selectItem(listing.items)?.id });
  showView(getView());
}

async function applyFilters(filters, view = getView()) {
  savePosition(filters);
  listing.resetList();
  VIEW_ACTIONS.gallery.clearSelection();
  await listing.loadPage(0, position.file);
  showView(view);
  await writer.refreshStatus();
}

const loadSummary = () => getJson("summary").then(renderSummary, showError);

// These may change which file is open.
const NAVIGATION_ACTIONS = {
  async restorePosition() {
    if (!position.listingId) listing.resetList();
    const openOptions = { time: Number(position.time) || undefined, concept: position.lane };
    await listing.loadPage(Number(position.offset) || 0, position.file);
    showView(getView(), listing.items.some(({ id }) => String(id) === position.file) ? openOptions : {});
    await writer.refreshStatus(true);
    loadSummary();
  },
  showGallery: () => showView("gallery"),
  showFile: () => showView("file"),
  showPreviousPage: () => showPage(listing.offset - PAGE_SIZE),
  showNextPage: () => showPage(listing.offset + PAGE_SIZE),
  openRow: (index) => openItem(listing.items[index]),
  openTile: (index) => openItem(listing.items[index || gallery.cursorIndex]),
  openMoment: ({ index, time }) => openItem(listing.items[index], { time }),
  openPreviousFile: () => (fileView.index > 0 ? openItem(listing.items[fileView.index - 1]) : showPage(listing.offset - PAGE_SIZE, (items) => items.at(-1))),
  openNextFile: () => (listing.items[fileView.index + 1] ? openItem(listing.items[fileView.index + 1]) : showPage(listing.offset + PAGE_SIZE)),
  setFilters: (filters) => applyFilters({ ...filters, file: null }),
  showDrafts: () => applyFilters({ ...Object.fromEntries(FILTER_NAMES.map((name) => [name, null])), outcome: "draft", unstacked: "1" }),
  refreshList: () => applyFilters({}).then(loadSummary),
  openStack(group) {
    const top = listing.items.find((item) => String(item.group) === group);
    return applyFilters({ group, file: null, parent: [position.listingId, listing.offset, top.id].join() }, "gallery");
  },
  async closeStack() {
    const [listingId, offset, file] = (position.parent ?? "").split(",");
    listing.resetList();
    VIEW_ACTIONS.gallery.clearSelection();
    savePosition({ group: null, parent: null, listingId: listingId || position.listingId, file });
    await listing.loadPage(Number(offset) || 0);
    showView("gallery");
    await writer.refreshStatus();
  },
  async undoChange() {
    const items = await writer.undoChange();
    const listedItem = listing.items.find(({ contentKey }) => items.length === 1 && contentKey === items[0].contentKey);
    if (getView() === "file" && listedItem && listedItem.id !== fileView.item?.id) openItem(listedItem);
  },
};

function handleChangedItems(items, isUnexpected) {
  const itemsByContent = new Map(items.map((item) => [item.contentKey, item]));
  listing.updateItems(itemsByContent);
  for (const item of gallery.selection.values()) updateItem(item, itemsByContent);
  const { file } = fileView;
  if (file && itemsByContent.has(file.contentKey)) {
    updateItem(file, itemsByContent);
    if (isUnexpected) noteEditor.showExternalText(file.note ?? "");
    fileView.refreshDetails().catch(showError);
  }
  if (config.mode === "annotate") loadSummary();
}

async function runAction(name, value, expectedRevision = viewRevision) {
  const view = getView();
  try {
    if (name in NAVIGATION_ACTIONS) return await NAVIGATION_ACTIONS[name](value);
    if (expectedRevision !== viewRevision) {
      addPersistentError("Input ignored: other files were displayed before it could be applied.");
      throw new ActionAbortedError();
    }
    if (view === "file" && !fileView.file) {
      await fileView.detailsRequest;
      if (!fileView.item) return;
      if (!fileView.file) {
        addPersistentError(`Input ignored for ${fileView.item.name}: it could not be opened.`);
        throw new ActionAbortedError();
      }
    }
    await VIEW_ACTIONS[view][name]?.(value);
  } finally {
    if (getView() === "file") fileView.render();
    else gallery.render();
  }
}

function handleKey(name, value) {
  const isListLoading = queue.pendingActions.some((action) => LIST_ACTIONS.includes(action.name));
  handleInput(name, value, isListLoading ? viewRevision : undefined);
}

// With `expectedRevision`, the action applies only to the files that were displayed at that revision.
function handleInput(name, value, expectedRevision) {
  // Not queued: the note's characters would be interpreted as key bindings in the meantime.
  if (name === "focusNote") return getElement("note").focus();
  if (name === "showKeys") return showKeyLegend(config.mode, getView());
  if (name === "toggleFilters") return getElement("toolbar").classList.toggle("expanded");
  if (name === "dismissErrors" || (name === "cancelInput" && !getElement("error").hidden)) return dismissErrors();
  if (name in NAVIGATION_ACTIONS) unblurHold.release();
  queue.enqueueAction(name, value, expectedRevision);
}

// A mousedown that leaves the search field applies the search before its click arrives.
addEventListener("mousedown", () => (mouseDownRevision = viewRevision), true);
addEventListener("click", ({ target, detail: clickCount, shiftKey }) => {
  const element = target.closest("[data-action]");
  if (clickCount < 2) firstClickElement = element;
  if (target.closest("[data-hold]")) return;
  const { action, value } = element?.dataset ?? {};
  // Drop the focus after a mouse click, so that Space or Enter cannot click again.
  if (clickCount) target.closest("button")?.blur();
  if (!action || element !== firstClickElement || (clickCount > 1 && !MULTI_CLICK_ACTIONS.includes(action))) return;
  handleInput(action === "toggleTile" && shiftKey ? "selectRange" : action, value ?? "", clickCount ? mouseDownRevision : viewRevision);
});
getElement("tiles").addEventListener("dblclick", ({ target }) => {
  const [tile, time] = [target.closest(".tile"), target.closest(".moment")?.dataset.time];
  if (tile && tile === firstClickElement && !target.closest("button")) handleInput("openMoment", { index: tile.dataset.value, time: time && Number(time) });
});
getElement("filters").addEventListener("submit", (event) => event.preventDefault());
getElement("filters").addEventListener("change", ({ target }) => {
  if (target.type !== "search") target.blur();
  handleInput("setFilters", { [target.name]: target.type === "checkbox" ? (target.checked ? null : "1") : target.value });
});
// The button that clears the search field sends no change event.
getElement("search").addEventListener("input", ({ target }) => !target.value && position.search && handleInput("setFilters", { search: null }));
getElement("keys").addEventListener("click", () => getElement("keys").close());
addEventListener("beforeunload", (event) => (queue.pendingActions.length || noteEditor.isUnsaved) && event.preventDefault());

renderConfig(config);
listenToKeyboard(config.mode, { getView, onAction: handleKey, unblurHold });
handleInput("restorePosition");
setInterval(() => document.hidden || writer.refreshStatus().catch(() => {}), STATUS_INTERVAL_MILLISECONDS);
