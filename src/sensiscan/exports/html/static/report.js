// Sorts and filters the index and the entries together. Without scripts the page shows them all.
"use strict";
const form = document.getElementById("controls");
if (form) {
  const index = document.querySelector("#index tbody");
  const entries = document.getElementById("entries");
  const filterNotice = document.getElementById("filter-notice");
  const fields = form.elements;
  const readKeys = (element) => ({
    ...JSON.parse(element.dataset.keys),
    path: element.querySelector(".path").textContent,
    element,
  });
  const files = Array.from(entries?.children ?? [], (entry, position) => ({
    ...readKeys(entry),
    row: index.children[position],
  }));
  const listedFiles = Array.from(document.querySelectorAll("tr[data-keys]"), readKeys);
  // NFKC joins decomposed accents and turns no-break spaces into spaces; upper case folds ß and ς.
  const normalizeText = (text) =>
    text.normalize("NFKC").toUpperCase().normalize("NFKC").replace(/\s+/g, " ");
  const countVisible = (items) => items.filter((item) => !item.element.hidden).length;
  const collator = new Intl.Collator(undefined, { numeric: true });
  const ascendingComparators = {
    number: (a, b) => a.number - b.number,
    path: (a, b) => collator.compare(a.path, b.path),
  };
  let currentOrder = files;

  const applyControls = () => {
    const { exhibit, concept, outcome, status, order } = Object.fromEntries(new FormData(form));
    const text = fields.text.value.trim();
    const query = normalizeText(text);
    const getText = (file) =>
      (file.text ??= normalizeText([file.element.textContent, ...file.hashes].join(" ")));
    // The concept and the decision must hold for the same concept.
    const matchesOutcome = ([name, value]) =>
      (!concept || name === concept) && (!outcome || value === outcome);
    for (const file of [...files, ...listedFiles]) {
      file.score = concept ? file.scores[concept] ?? 0 : Math.max(0, ...Object.values(file.scores));
      const isMatch =
        (!exhibit || file.exhibits.includes(Number(exhibit))) &&
        (!(concept || outcome) || Object.entries(file.outcomes).some(matchesOutcome)) &&
        (!status || file.status === status) &&
        file.score >= Number(fields.score.value) &&
        (!query || getText(file).includes(query));
      file.element.hidden = !isMatch;
      if (file.row) file.row.hidden = !isMatch;
    }
    const sorted = [...files].sort(ascendingComparators[order] ?? ((a, b) => b[order] - a[order]));
    if (sorted.some((file, position) => file !== currentOrder[position])) {
      for (const file of (currentOrder = sorted)) {
        index.append(file.row);
        entries.append(file.element);
      }
    }
    // This is printed too, so that a filtered printout is not mistaken for the full report.
    const choices = ["exhibit", "concept", "outcome", "status"].map(
      (name) => fields[name].value && fields[name].selectedOptions[0].text,
    );
    const conditions = [text && `“${text}”`, ...choices];
    conditions.push(fields.score.value && `score from ${fields.score.value}`);
    const rowCounts = `, and ${countVisible(listedFiles)} of ${listedFiles.length} rows of the other lists`;
    filterNotice.textContent =
      `Filtered by the reader (${conditions.filter(Boolean).join(", ")}): ` +
      `${countVisible(files)} of ${files.length} shown${listedFiles.length ? rowCounts : ""}.`;
    filterNotice.hidden = !conditions.some(Boolean);
  };

  form.addEventListener("input", applyControls);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("reset", () => setTimeout(applyControls));
  // A browser may restore the fields when the page is opened again.
  addEventListener("pageshow", applyControls);
  for (const link of document.querySelectorAll("a.folder")) {
    link.addEventListener("click", () => {
      form.reset();
      fields.text.value = link.textContent.replace(/^\/$/, "");
      fields.exhibit.value = link.dataset.exhibit;
    });
  }
  form.hidden = false;
}
