// Signs a decision with a passkey before its form is submitted. The server determines whether a signature is needed,
// because an edit can add the requirement.

import { checkSession } from "./session.js";
import { getAssertion } from "./webauthn.js";

const SIGNED_DECISIONS = ["accept", "edit", "grant", "respond"];
const CHALLENGE_TIMEOUT_MS = 15_000;
// The user may have stopped the navigation, so another attempt is allowed after this time.
const SUBMIT_TIMEOUT_MS = 15_000;
let currentAttempt = null; // An AbortController, from the click until the next page loads.
let isResubmitting = false;

function cancelAttempt() {
  currentAttempt?.abort();
  currentAttempt = null;
}

async function fetchChallenge(url, formData, signal) {
  // Without its token this is not the form's submission, so a retry gets a new nonce and the draft is kept.
  formData.delete("submission");
  try {
    const response = await fetch(url, {
      method: "POST",
      body: new URLSearchParams(formData),
      redirect: "error",
      signal: AbortSignal.any([signal, AbortSignal.timeout(CHALLENGE_TIMEOUT_MS)]),
    });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return await response.json();
  } catch (error) {
    checkSession();
    throw new Error("Nothing was decided: the server did not issue a passkey challenge. Try again.", { cause: error });
  }
}

// A challenge is issued only for a valid form, so the errors of the previous submission no longer apply.
function hidePreviousErrors(form) {
  for (const message of form.querySelectorAll(".problem, .notice.bad")) message.hidden = true;
  for (const control of form.querySelectorAll("[aria-invalid]")) control.removeAttribute("aria-invalid");
}

// The inputs are removed again, so that a later submission does not repeat the assertion.
function resubmitForm(form, submitter, fields) {
  const inputs = Object.entries(fields).map(([name, value]) =>
    Object.assign(document.createElement("input"), { type: "hidden", name, value }),
  );
  form.append(...inputs);
  isResubmitting = true;
  form.requestSubmit(submitter);
  isResubmitting = false;
  for (const input of inputs) input.remove();
}

async function signAndSubmit(form, submitter, section) {
  const errorNotice = section.querySelector("#signing-error");
  const { signal } = (currentAttempt = new AbortController());
  errorNotice.hidden = true;
  try {
    const { nonce, options } = await fetchChallenge(section.dataset.challengeUrl, new FormData(form, submitter), signal);
    if (options) hidePreviousErrors(form);
    const credential = options && (await getAssertion(options, signal));
    if (signal.aborted) return;
    // A disabled button's value is not submitted.
    if (submitter.disabled) throw new Error("Nothing was decided. Check the notice on this page, then try again.");
    resubmitForm(form, submitter, options ? { "passkey.nonce": nonce, "passkey.credential": JSON.stringify(credential) } : {});
    setTimeout(() => signal.aborted || cancelAttempt(), SUBMIT_TIMEOUT_MS);
  } catch (error) {
    if (signal.aborted) return;
    cancelAttempt();
    errorNotice.textContent = error.message;
    section.hidden = errorNotice.hidden = false;
    errorNotice.focus({ preventScroll: true });
    errorNotice.scrollIntoView({ block: "center" }); // The sticky button bar covers the bottom of the viewport.
  }
}

// This listens on the document, so that the listeners on the window see only the submission that is sent.
document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  const section = form.querySelector("#signing");
  if (!section || isResubmitting || submitter?.formMethod === "dialog") return;
  if (submitter?.name !== "decision" || !SIGNED_DECISIONS.includes(submitter.value)) return cancelAttempt();
  event.preventDefault();
  event.stopPropagation();
  if (!currentAttempt) signAndSubmit(form, submitter, section);
});

// A colleague's edit or decision closes the prompt, and so does returning to a cached page.
for (const eventType of ["actionreplaced", "pagehide"]) addEventListener(eventType, cancelAttempt);
