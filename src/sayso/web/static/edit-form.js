// Highlights the changed fields. This is display only: the server computes the edit from the submitted form.

const MAX_ROW_COUNT = 16;
let form, controls, initialTexts;

const getInputs = (control) => [...control.querySelectorAll(`[name="${control.dataset.control}"]`)];

function getCurrentTexts(control) {
  return getInputs(control).map((input) => (input.type === "checkbox" ? String(input.checked) : input.value));
}

function getDefaultText(input) {
  if (input.type === "checkbox") return String(input.defaultChecked);
  return input.options ? (input.querySelector("[selected]") ?? input.options[0]).value : input.defaultValue;
}

// The server sends data-initial at least for the controls whose rendered values differ from the proposal.
function getInitialTexts(control) {
  return control.dataset.initial ? JSON.parse(control.dataset.initial) : getInputs(control).map(getDefaultText);
}

function isChanged(control) {
  const initial = initialTexts.get(control);
  const isList = control.querySelector("template");
  const currentTexts = getCurrentTexts(control).filter((text) => !isList || text.trim() || initial.includes(text));
  return currentTexts.length !== initial.length || currentTexts.some((text, index) => text !== initial[index]);
}

// An input clips overflowing text, so the proposed value stays displayed below it unless all of the text is visible.
function isFullyVisible(control) {
  const inputs = [...control.querySelectorAll("textarea, input:not([type])")];
  return inputs.every((input) => input.scrollWidth <= input.clientWidth && input.scrollHeight <= input.clientHeight);
}

export function showChanges() {
  if (!form) return;
  // For browsers without the CSS property field-sizing: a pasted line must not be scrolled out of view.
  for (const textarea of form.querySelectorAll(".single-line")) {
    const rowCount = Math.min(textarea.value.split("\n").length, MAX_ROW_COUNT);
    if (textarea.rows !== rowCount) textarea.rows = rowCount;
  }
  for (const button of form.querySelectorAll("[data-add], [data-remove]")) button.hidden = false;
  const fullyVisibleControls = new Set(controls.filter(isFullyVisible));
  for (const control of controls) {
    control.classList.toggle("changed", isChanged(control));
    control.classList.toggle("fits", fullyVisibleControls.has(control));
  }
  const hasChanges = form.querySelector(".changed") !== null;
  form.classList.toggle("unchanged", !hasChanges);
  const approveButton = form.querySelector("[data-changed]");
  if (approveButton) approveButton.textContent = hasChanges ? approveButton.dataset.changed : "Accept";
}

// Returns the new item's input.
export function appendListItem(control) {
  const rows = control.querySelector(".list-rows");
  rows.append(control.querySelector("template").content.cloneNode(true));
  return rows.lastElementChild.firstElementChild;
}

function handleListClick({ target }) {
  const control = target.closest("[data-control]");
  if (target.matches("[data-add]")) {
    appendListItem(control).focus();
  } else if (target.matches("[data-remove]")) {
    target.closest("li").remove();
    control.querySelector("[data-add]").focus();
  } else return;
  control.dispatchEvent(new Event("input", { bubbles: true }));
}

// Enter is often pressed out of habit after a one-line value. Shift+Enter inserts a line break.
function ignoreEnterInSingleLine(event) {
  const { key, shiftKey, isComposing, target } = event;
  const isSingleLine = target.matches(".single-line") && !target.value.includes("\n");
  if (key === "Enter" && !shiftKey && !isComposing && isSingleLine) event.preventDefault();
}

// Call this again after the form is replaced.
export function attachEditForm() {
  form = document.querySelector("#decision");
  controls = [...(form?.querySelectorAll("[data-control]") ?? [])];
  initialTexts = new Map(controls.map((control) => [control, getInitialTexts(control)]));
  form?.addEventListener("input", showChanges);
  form?.addEventListener("click", handleListClick);
  form?.addEventListener("keydown", ignoreEnterInSingleLine);
}

attachEditForm();
addEventListener("pageshow", showChanges);
addEventListener("resize", showChanges);
