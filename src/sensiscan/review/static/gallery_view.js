// The grid of tiles, with its cursor and selection.

import { createActionElement, createElement, createLabel, getElement, setText, updateChildren } from "./dom.js";
import { showError } from "./errors.js";
import { formatConcept, formatCount, formatDuration } from "./formatting.js";
import { createScoreLabel, createTags, selectMainLane } from "./items.js";
import { MAX_SELECTION_SIZE } from "./listing.js";
import { position, savePosition } from "./location.js";
import { drawThumbnail, ThumbnailStore } from "./thumbnails.js";

export class GalleryView {
  selection = new Map(); // items by id
  cursorIndex = 0;
  chosenConcept = null;
  #items = [];
  #hoveredTile = null;
  #grid = getElement("tiles");
  #thumbnails = new ThumbnailStore((item) => this.#drawTile(this.#items.findIndex(({ id }) => id === item.id)));

  constructor(config, listing, unblurHold) {
    Object.assign(this, { config, listing, unblurHold });
    for (const type of ["mouseover", "mouseleave"]) {
      this.#grid.addEventListener(type, ({ target }) => {
        this.#hoveredTile = target.closest(".tile");
        if (unblurHold.scope) this.drawTiles();
      });
    }
  }

  // The concept of a bulk decision. It is null if the selected files rank by different concepts and none was chosen.
  get concept() {
    const mainConcepts = new Set([...this.selection.values()].map((item) => selectMainLane(item)?.concept));
    return this.chosenConcept || position.concept || (mainConcepts.size === 1 ? [...mainConcepts][0] : null);
  }

  get columnCount() {
    return getComputedStyle(this.#grid).gridTemplateColumns.split(" ").length;
  }

  showPage() {
    const { listing } = this;
    [this.#items, this.#hoveredTile] = [listing.items, null];
    this.#grid.replaceChildren(...this.#items.map(createTile));
    this.#grid.scrollTop = 0;
    this.moveCursor(Math.max(0, this.#items.findIndex(({ id }) => String(id) === String(position.file))));
    this.drawTiles();
    const loadItems = this.#thumbnails.startLoading();
    Promise.all([loadItems(this.#items), listing.prefetchNextPage()]).then(() => loadItems(listing.nextItems)).catch(showError);
  }

  hide() {
    this.#thumbnails.startLoading();
    this.#items = [];
    this.#grid.replaceChildren();
  }

  moveCursor(index) {
    if (!this.#items[index]) return;
    this.setCursor(index);
    this.#grid.children[index].scrollIntoView({ block: "nearest" });
  }

  // Does not scroll, which would move another tile under the second click of a double click.
  setCursor(index) {
    this.cursorIndex = index;
    savePosition({ file: this.#items[index].id });
  }

  selectItems(items) {
    for (const item of items) if (item.canDecide) this.selection.set(item.id, item);
  }

  render() {
    const { selection, concept, config } = this;
    this.#items.forEach((item, index) => {
      const tile = this.#grid.children[index];
      Object.assign(tile, { ariaSelected: selection.has(item.id), ariaCurrent: index === this.cursorIndex });
      updateChildren(tile.querySelector(".tags"), ...createTags(item, config));
    });
    setText("gallery-placeholder", this.listing.total === 0 && "No file matches." || "");
    setText("selection-count", `${formatCount(selection.size)} selected`);
    getElement("bulk-decisions").disabled = !selection.size;
    getElement("select-all").disabled = !this.listing.total || this.listing.total > MAX_SELECTION_SIZE;
    const createButton = (name) => createActionElement("button", "selectLane", name, { ariaPressed: name === concept }, formatConcept(name));
    updateChildren(getElement("bulk-concepts"), ...config.concepts.map(createButton));
    if (this.unblurHold.scope) this.drawTiles();
  }

  drawTiles() {
    this.#items.forEach((_, index) => this.#drawTile(index));
  }

  #drawTile(index) {
    const [tile, item] = [this.#grid.children[index], this.#items[index]];
    const entry = item && this.#thumbnails.getEntry(item);
    if (!entry) return;
    tile.dataset.loaded = true;
    if (entry.error) return updateChildren(tile.querySelector(".moments"), createLabel("failure", entry.error));
    const canShowClear = () => {
      const { scope } = this.unblurHold;
      return scope === "page" || (scope === "file" && tile === (this.#hoveredTile ?? this.#grid.children[this.cursorIndex]));
    };
    tile.querySelectorAll("canvas").forEach((canvas, i) => entry.frames[i] && drawThumbnail(canvas, entry.frames[i], canShowClear));
  }
}

function createTile(item, index) {
  const moments = (item.isPicture ? [null] : item.moments).map((time) => {
    const label = time !== null && createLabel("time", formatDuration(time));
    const moment = createElement("div", { className: "moment" }, createElement("canvas", { width: 1, height: 1 }), label);
    moment.dataset.time = time ?? 0;
    return moment;
  });
  const holdButton = createElement("button", { title: "Hold to view (V)", tabIndex: -1 }, "View");
  holdButton.dataset.hold = "file";
  const stackButton = item.stackSize > 1 && !position.group &&
    createActionElement("button", "openStack", item.group, { className: "stack", title: "Open this stack" }, `${formatCount(item.stackSize)} similar`);
  return createActionElement(
    "li",
    "toggleTile",
    index,
    { className: `tile${stackButton ? " stacked" : ""}`, role: "option" },
    createElement("div", { className: "moments" }, ...moments),
    stackButton,
    createElement("div", { className: "tile-buttons" }, holdButton, createActionElement("button", "openTile", index, { tabIndex: -1 }, "Open")),
    createElement(
      "div",
      { className: "summary", title: `${item.directory}/${item.name}` },
      createLabel("name", item.name),
      createScoreLabel(item),
      createElement("span", { className: "directory" }, createElement("bdi", {}, item.directory)),
      createLabel("duration", item.duration && formatDuration(item.duration)),
      createLabel("tags"),
    ),
  );
}
