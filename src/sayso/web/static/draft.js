// Saves the named controls of each form with data-draft="KEY", and restores them when a form with that key is rendered.
// KEY must change with the version of what the form edits. A draft is deleted once the server confirms its submission.

// This import runs first: it records the rendered values before restoreControls() adds or removes inputs.
import { appendListItem, showChanges } from "./edit-form.js";
import { deleteItem, listKeys, readItem, writeItem } from "./tab-storage.js";

const KEY_PREFIX = "draft ";
const CONTROL_SELECTOR = "textarea, select, input:not([type=hidden], [type=password], [type=file])";
let isRestoring = false;

const getStorageKey = (form) => KEY_PREFIX + form.dataset.draft;
const isCheckable = (control) => control.type === "checkbox" || control.type === "radio";

// Returns a Map from each name to its controls. A list without items has an entry too.
function groupControls(form) {
  const controls = [...form.elements].filter((element) => element.name && element.matches(CONTROL_SELECTOR));
  const lists = [...form.querySelectorAll("[data-control]:has(template)")];
  return new Map([...lists.map((list) => [list.dataset.control, []]), ...Map.groupBy(controls, ({ name }) => name)]);
}

function getValues(controls) {
  return controls.flatMap((control) => {
    if (control.options) return [...control.selectedOptions].map((option) => option.value);
    return isCheckable(control) && !control.checked ? [] : [control.value];
  });
}

export function saveDraft(form, submissionToken) {
  // Any control of a revealed page may hold a secret, or a copy of one.
  if (form.elements.reveal) return deleteItem(getStorageKey(form));
  const entries = [...groupControls(form)].map(([name, controls]) => [name, getValues(controls)]);
  writeItem(getStorageKey(form), { entries, submissionToken });
}

export const deleteDraft = (form) => deleteItem(getStorageKey(form));

function restoreControls(form, name, controls, values) {
  const list = form.querySelector(`[data-control="${CSS.escape(name)}"]:has(template)`);
  if (list) {
    for (const control of controls) control.closest("li").remove();
    for (const value of values) appendListItem(list).value = value;
    return;
  }
  for (const [index, control] of controls.entries()) {
    if (isCheckable(control)) control.checked = values.includes(control.value);
    else if (control.multiple) for (const option of control.options) option.selected = values.includes(option.value);
    else control.value = values[index] ?? "";
  }
  for (const control of controls) control.dispatchEvent(new Event("change", { bubbles: true }));
}

function restoreDraft(form, { entries }) {
  const controlsByName = groupControls(form);
  isRestoring = true;
  for (const [name, values] of entries) {
    const controls = controlsByName.get(name);
    if (controls && JSON.stringify(getValues(controls)) !== JSON.stringify(values)) {
      restoreControls(form, name, controls, values);
    }
  }
  isRestoring = false;
}

function loadDrafts() {
  const confirmedToken = /(?:^|; )submitted=(\w+)/.exec(document.cookie)?.[1];
  const forms = new Map([...document.querySelectorAll("form[data-draft]")].map((form) => [getStorageKey(form), form]));
  for (const key of listKeys(KEY_PREFIX)) {
    const [draft, form] = [readItem(key), forms.get(key)];
    // The response to a POST may render the submitted values again. They then replace the draft.
    if (form && draft.submissionToken && "posted" in document.documentElement.dataset) saveDraft(form);
    else if (confirmedToken && draft.submissionToken === confirmedToken) deleteItem(key);
    else if (form) restoreDraft(form, draft);
  }
  showChanges();
}

loadDrafts();
for (const eventType of ["input", "change"]) {
  addEventListener(eventType, ({ target }) => {
    const form = target.form ?? target.closest("form");
    if (!isRestoring && form?.dataset.draft) saveDraft(form);
  });
}
addEventListener("submit", ({ target: form }) => form.dataset.draft && saveDraft(form, form.elements.submission?.value));
