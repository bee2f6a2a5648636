// Shows a notice and disables the forms when the page's session has ended, and enables them after a new sign-in.

const { base: basePath, user: userId } = document.documentElement.dataset;
const CHECK_INTERVAL_MS = 60_000;
const notice = document.querySelector("#session-ended");

export const hasSessionEnded = () => notice?.hidden === false;

export function updateSubmitButtons() {
  for (const form of document.querySelectorAll("form[method=post]")) {
    const buttons = [...form.elements].filter((element) => element.type === "submit");
    for (const button of buttons) setBlocked(button, "session", hasSessionEnded());
  }
}

// A button is enabled again only when every `reason` that blocked it is cleared.
const blockReasons = new WeakMap();
export function setBlocked(button, reason, isBlocked) {
  const reasons = blockReasons.get(button) ?? new Set(button.disabled ? ["server"] : []);
  if (isBlocked) reasons.add(reason);
  else if (!reasons.delete(reason)) return;
  button.disabled = reasons.size > 0;
  if (button.disabled) blockReasons.set(button, reasons);
  else blockReasons.delete(button);
}

export async function checkSession() {
  const response = await fetch(`${basePath}/api/v1/me`).catch(() => null);
  if (!response?.ok && response?.status !== 401) return;
  const user = await response.json().catch(() => null);
  if (!user) return;
  const hadEnded = hasSessionEnded();
  notice.hidden = response.ok && user.id === userId;
  // A sign-in in another tab has replaced the session, and with it the CSRF token.
  if (notice.hidden) for (const input of document.querySelectorAll("[name=csrf]")) input.value = user.csrfToken;
  updateSubmitButtons();
  if (hadEnded && notice.hidden) dispatchEvent(new Event("sessionrestored"));
}

if (notice) {
  notice.role = "alert";
  const checkIfVisible = () => document.hidden || checkSession();
  document.addEventListener("visibilitychange", checkIfVisible);
  addEventListener("focus", checkIfVisible);
  setInterval(checkIfVisible, CHECK_INTERVAL_MS);
}
