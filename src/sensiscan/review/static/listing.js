// One page of the filtered files. The server keeps the list as it was first built, so decisions do not shift its pages.

import { getJson } from "./api.js";
import { position, savePosition } from "./location.js";

export const PAGE_SIZE = 100;
export const MAX_SELECTION_SIZE = 10000;
export const FILTER_NAMES = ["search", "concept", "verdict", "outcome", "exhibit", "status", "kind", "origin", "unstacked", "group"];

export class Listing {
  items = [];
  offset = 0;
  total = null; // null until a page has loaded
  #pages = new Map(); // loaded pages next to the current one, by offset

  get nextItems() {
    return this.#pages.get(this.offset + PAGE_SIZE)?.items ?? [];
  }

  // Starts a new list for the current filters.
  resetList() {
    this.#pages = new Map();
    savePosition({ listingId: crypto.randomUUID(), offset: null });
  }

  async loadPage(offset, fileId) {
    const page = (!fileId && this.#pages.get(offset)) || (await this.#fetchPage({ offset, fileId: fileId ?? "" }));
    Object.assign(this, page);
    this.#pages = new Map([...this.#pages, [page.offset, page]].filter(([key]) => Math.abs(key - page.offset) <= PAGE_SIZE));
    savePosition({ offset: page.offset });
  }

  async prefetchNextPage() {
    const [pages, offset] = [this.#pages, this.offset + PAGE_SIZE];
    if (offset < this.total && !pages.has(offset)) pages.set(offset, await this.#fetchPage({ offset }));
  }

  async fetchAllItems() {
    return (await this.#fetchPage({ count: MAX_SELECTION_SIZE })).items;
  }

  updateItems(itemsByContent) {
    for (const item of new Set([this, ...this.#pages.values()].flatMap((page) => page.items))) updateItem(item, itemsByContent);
  }

  #fetchPage(range) {
    const filters = Object.fromEntries(FILTER_NAMES.map((name) => [name, position[name] ?? ""]));
    return getJson("listing", { ...filters, stacked: !filters.unstacked, listingId: position.listingId, count: PAGE_SIZE, ...range });
  }
}

// A copy at another path shares the review, but not the other fields.
export function updateItem(item, itemsByContent) {
  const source = itemsByContent.get(item.contentKey);
  if (!source) return;
  const { version, lanes, category, note, hasConflict, annotationLabel } = source;
  Object.assign(item, { version, lanes, category, note, hasConflict, annotationLabel });
}
