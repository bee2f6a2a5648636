// Keeps the rule editor's sentences, options, errors and warnings current, and guards its unsaved changes.

const REFRESH_DELAY_MS = 300;
const form = document.getElementById("rules");
const unsavedMarker = document.getElementById("unsaved");
let refreshTimer;
let refreshController;
let isSubmitting = false;

function updateElement(element, rendered) {
  if (element.matches("textarea")) {
    element.setAttribute("aria-invalid", rendered.getAttribute("aria-invalid"));
  } else if (element.matches("select")) {
    // Replacing the options closes an open list, so unchanged options are kept.
    const serializeOptions = (select) => JSON.stringify([...select.options].map(({ value, text }) => [value, text]));
    if (serializeOptions(element) === serializeOptions(rendered)) return;
    const { value } = rendered;
    element.replaceChildren(...rendered.children);
    element.value = value;
  } else if (element.innerHTML !== rendered.innerHTML) {
    element.replaceChildren(...rendered.childNodes);
  }
}

// The server renders the draft without saving it, so CEL is written and checked in one place.
async function refreshDraft(signal) {
  const entries = [...new FormData(form)].filter(([name]) => /^(csrf|version|fromApproval|rules\..*)$/.test(name));
  const body = new URLSearchParams([...entries, ["do", "refresh"]]);
  let html;
  try {
    const response = await fetch(form.getAttribute("action"), { method: "POST", body, signal, redirect: "manual" });
    if (!response.ok) return;
    html = await response.text();
  } catch {
    return; // A newer input aborted the request, or the network failed. Saving validates the draft again.
  }
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const element of form.querySelectorAll("[data-refresh]")) updateElement(element, page.getElementById(element.id));
  unsavedMarker.hidden = page.getElementById("unsaved").hidden;
}

// "is true" and "is false" take no value.
function updateValueInputs() {
  for (const select of form.querySelectorAll('[name$=".operator"]')) {
    const input = document.getElementById(select.id.replace(/operator$/, "value"));
    input.disabled = ["true", "false"].includes(select.value);
  }
}

if (form) {
  form.addEventListener("input", ({ target }) => {
    unsavedMarker.hidden = false;
    document.getElementById("replay-outdated")?.removeAttribute("hidden");
    updateValueInputs();
    clearTimeout(refreshTimer);
    refreshController?.abort();
    refreshController = new AbortController();
    const { signal } = refreshController;
    const delayMs = target.matches("select") ? 0 : REFRESH_DELAY_MS;
    refreshTimer = setTimeout(() => refreshDraft(signal).then(updateValueInputs), delayMs);
  });
  // The form's own buttons submit the draft, so they lose nothing. Enter triggers a button that submits nothing.
  form.addEventListener("submit", ({ submitter }) => (isSubmitting = submitter?.name === "do"));
  addEventListener("beforeunload", (event) => {
    if (!unsavedMarker.hidden && !isSubmitting) event.preventDefault();
    isSubmitting = false;
  });
  updateValueInputs();
}

// An accept rule without sampling collects no votes, so it offers no quorum and no reviewers.
for (const rule of document.querySelectorAll(".rule")) {
  const getControl = (name) => rule.querySelector(`[name$=".${name}"]`);
  const [decide, samplePercent, quorum] = ["decide", "samplePercent", "quorum"].map(getControl);
  const requirePasskey = getControl("requirePasskey");
  const reviewers = [...rule.querySelectorAll('[name$=".reviewers"]')];
  const updateControls = () => {
    const acceptsAll = decide.value === "accept" && !/[1-9]/.test(samplePercent.value);
    // Values that are already set stay editable: dropping them silently would turn a review into an automatic accept.
    const hasQuorum = !["", "1"].includes(quorum.value.trim());
    quorum.closest(".field").hidden = acceptsAll && !hasQuorum;
    for (const checkbox of reviewers) checkbox.disabled = acceptsAll && !checkbox.checked;
    getControl("reviewersText").disabled = acceptsAll && !getControl("reviewersText").value;
    requirePasskey.disabled = decide.value === "accept" && !requirePasskey.checked;
    rule.querySelector("[data-accept-hint]").hidden = !acceptsAll;
  };
  rule.addEventListener("change", updateControls);
  samplePercent.addEventListener("input", updateControls);
  updateControls();
}
