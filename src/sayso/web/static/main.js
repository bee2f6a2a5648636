import { guardDecisionButtons } from "./decision-guard.js";
import "./draft.js";
import "./edit-form.js";
import "./keyboard.js";
import "./list.js";
import "./live.js";
import "./rules.js";
import "./sign-decision.js";
import "./time-zone.js";
import "./times.js";

// Replace the history entry, so that reloading the response to a POST does not resubmit the form.
history.replaceState(null, "", document.querySelector("[data-reload-url]")?.dataset.reloadUrl ?? location.href);

// This listens on the document, so that the listeners on the window see `defaultPrevented`.
document.addEventListener("submit", (event) => {
  const question = event.submitter?.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

for (const button of navigator.clipboard ? document.querySelectorAll("[data-copy]") : []) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}

for (const section of document.querySelectorAll("[data-shown-by]")) {
  const select = document.getElementById(section.dataset.shownBy);
  const updateVisibility = () => (section.hidden = select.value !== section.dataset.value);
  select.addEventListener("change", updateVisibility);
  updateVisibility();
}

// The second click of a double click must not decide the next approval.
if (document.referrer.startsWith(location.origin)) guardDecisionButtons(500);
