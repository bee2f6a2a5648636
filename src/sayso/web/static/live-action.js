// Replaces the action's card when a colleague edits or decides it. Input that the new card cannot hold is displayed
// read-only, so that it can be copied.

import { guardDecisionButtons } from "./decision-guard.js";
import { deleteDraft, saveDraft } from "./draft.js";
import { attachEditForm, showChanges } from "./edit-form.js";
import { copyOpenFolds } from "./folds.js";

const GUARD_DURATION_MS = 1500;
// These texts do not depend on the args, so they are copied to the new form.
const PORTABLE_NAMES = ["note"];
const MESSAGE_SELECTOR = "textarea:not([data-control] *), input:not([type], [data-control] *)";

const getLabel = (element) => (element?.textContent ?? "").trim();

function getDisplayText(input) {
  if (input.type === "checkbox") return input.checked ? "Yes" : "No";
  return input.options ? getLabel(input.selectedOptions[0]) : input.value;
}

function listSelectedAnswers(form) {
  return [...form.querySelectorAll("#question :is(fieldset, select)")].flatMap((control) => {
    const options = [...control.querySelectorAll(":checked")].filter((option) => option.value);
    const text = options.map((option) => getLabel(option.closest("label") ?? option)).join("\n");
    return text ? [[getLabel(control.querySelector("legend") ?? control.labels[0]), text]] : [];
  });
}

// Returns [label, text] pairs.
function listUnsentInput(form, newForm) {
  const edits = [...form.querySelectorAll("[data-control].changed")].map((control) => [
    getLabel(control.querySelector("dt label") ?? control.querySelector("dt") ?? control),
    [...control.querySelectorAll("textarea, select, input:not([type=hidden])")].map(getDisplayText).join("\n"),
  ]);
  const messages = [...form.querySelectorAll(MESSAGE_SELECTOR)]
    .filter((input) => input.value && !(PORTABLE_NAMES.includes(input.name) && newForm?.elements[input.name]))
    .filter((input) => input.type === "textarea" || input.value !== input.defaultValue)
    .map((input) => [getLabel(input.labels[0]) || input.ariaLabel, input.value]);
  return [...edits, ...listSelectedAnswers(form), ...messages];
}

function showUnsentInput(entries) {
  const notice = document.querySelector("#unsent");
  for (const [labelText, value] of entries) {
    const label = Object.assign(document.createElement("label"), { textContent: labelText });
    const textarea = Object.assign(document.createElement("textarea"), { value, readOnly: true });
    label.htmlFor = textarea.id = `unsent-${notice.childElementCount}`;
    notice.append(label, textarea);
    notice.hidden = false;
  }
}

export function replaceAction(newAction) {
  const action = document.querySelector("#action");
  const [form, newForm] = [action, newAction].map((root) => root.querySelector("#decision"));
  const focusedElement = action.contains(document.activeElement) ? document.activeElement : null;
  if (form) {
    showUnsentInput(listUnsentInput(form, newForm));
    deleteDraft(form);
    for (const name of PORTABLE_NAMES) {
      if (form.elements[name] && newForm?.elements[name]) newForm.elements[name].value = form.elements[name].value;
    }
  }
  copyOpenFolds(action, newAction);
  action.replaceWith(newAction);
  for (const control of document.querySelectorAll("#discussion [form]")) {
    control.setAttribute("form", newForm ? "decision" : "discussion");
  }
  attachEditForm();
  showChanges();
  guardDecisionButtons(GUARD_DURATION_MS);
  const draftForm = newForm ?? document.querySelector("#discussion");
  if (draftForm) saveDraft(draftForm);
  // Keep the focus in a text input, where further keystrokes are not shortcuts. It must not be a new arg's input.
  if (focusedElement?.matches("textarea, input")) {
    const counterpart = PORTABLE_NAMES.includes(focusedElement.name) && newForm?.elements[focusedElement.name];
    (counterpart || document.querySelector("#unsent textarea"))?.focus({ preventScroll: true });
  }
  document.querySelector("#state").scrollIntoView({ block: "nearest" });
  dispatchEvent(new Event("actionreplaced"));
}
