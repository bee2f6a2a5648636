// Keeps the rows that are selected for a bulk decision across navigation and live updates, and shows their count.

import { deleteItem, readItem, writeItem } from "./tab-storage.js";

const STORAGE_KEY = "selection";
const form = document.querySelector("#selection");
if (document.querySelector("[data-clears-selection]")) deleteItem(STORAGE_KEY);
let selectedIds = new Set(readItem(STORAGE_KEY));

const createElement = (tagName, properties) => Object.assign(document.createElement(tagName), properties);
const getRowCheckboxes = () => [...form.querySelectorAll("#rows [name=id]")];
const countLabel = createElement("span", { id: "selection-count", className: "small", role: "status" });
// An approval that is not listed stays selected, so that the confirmation page can report its status.
const unlistedInputs = createElement("span", { hidden: true });

export function showSelection() {
  if (!form) return;
  const checkboxes = getRowCheckboxes();
  for (const checkbox of checkboxes) checkbox.checked = selectedIds.has(checkbox.value);
  const unlistedIds = [...selectedIds.difference(new Set(checkboxes.map(({ value }) => value)))];
  unlistedInputs.replaceChildren(
    ...unlistedIds.map((value) => createElement("input", { type: "checkbox", name: "id", value, checked: true })),
  );
  const text = `${selectedIds.size} selected${unlistedIds.length ? `, ${unlistedIds.length} not in this list` : ""}`;
  if (countLabel.textContent !== text) countLabel.textContent = text;
}

function setSelection(ids) {
  selectedIds = new Set(ids);
  writeItem(STORAGE_KEY, [...selectedIds]);
  showSelection();
}

if (form) {
  const selectAllButton = form.querySelector("[data-select-all]");
  const clearButton = createElement("button", { type: "button", className: "subtle", textContent: "Clear selection" });
  selectAllButton.hidden = false;
  selectAllButton.after(clearButton, countLabel, unlistedInputs);
  selectAllButton.addEventListener("click", () => {
    setSelection([...selectedIds, ...getRowCheckboxes().map(({ value }) => value)]);
  });
  clearButton.addEventListener("click", () => {
    setSelection([]);
    getRowCheckboxes()[0]?.focus({ preventScroll: true });
  });
  form.addEventListener("change", ({ target }) => {
    setSelection(selectedIds[target.checked ? "union" : "difference"](new Set([target.value])));
  });
  // Going back restores the checkboxes as they were, which may be outdated.
  addEventListener("pageshow", () => setSelection(readItem(STORAGE_KEY)));
  showSelection();
}
