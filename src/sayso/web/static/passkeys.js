// Runs the passkey prompt for a form with `data-passkey`, then submits the form with the result as `credential`.

import { createCredential, getAssertion } from "./webauthn.js";

const PROMPTS = { create: createCredential, get: getAssertion };

async function fetchOptions(form) {
  const body = new URLSearchParams({ csrf: form.elements.csrf.value });
  const response = await fetch(form.dataset.optionsUrl, { method: "POST", body }).catch(() => {
    throw new Error("Sayso is unreachable. Check your connection and retry.");
  });
  const result = await response.json().catch(() => null);
  // A reload shows the sign-in form if the session has ended, and the confirmation form if its sign-in is stale.
  if (response.redirected || result?.code === "stale_sign_in") {
    location.assign(location.pathname);
    throw new Error("This needs a fresh sign-in.");
  }
  if (!response.ok) throw new Error(result?.error ?? `The request failed with status ${response.status}. Reload the page.`);
  return result;
}

for (const form of document.querySelectorAll("form[data-passkey]")) {
  const errorNotice = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert" });
  const credentialInput = Object.assign(document.createElement("input"), { type: "hidden", name: "credential" });
  let isBusy = false; // Stays true after a submission, so that a double click cannot open a second prompt.
  addEventListener("pageshow", (event) => {
    if (event.persisted) isBusy = false;
  });
  form.append(credentialInput);
  form.hidden = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    errorNotice.remove();
    try {
      credentialInput.value = JSON.stringify(await PROMPTS[form.dataset.passkey](await fetchOptions(form)));
      form.submit();
    } catch (error) {
      errorNotice.textContent = error.message;
      form.append(errorNotice);
      isBusy = false;
    }
  });
}
