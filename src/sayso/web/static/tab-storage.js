// Stores the signed-in user's unsent input in sessionStorage. It is deleted at sign-out, in any tab, and when another
// user signs in. It outlasts an expired session, so that signing in again restores it.

const { user: userId } = document.documentElement.dataset;
const OWNER_KEY = "owner";
const SIGN_OUT_KEY = "signedOutAt";
const getOwner = () => `${userId} ${localStorage.getItem(SIGN_OUT_KEY)}`;
const pageOwner = getOwner();

export const readItem = (key) => JSON.parse(sessionStorage.getItem(key));
export const deleteItem = (key) => sessionStorage.removeItem(key);
export const listKeys = (prefix) => Object.keys(sessionStorage).filter((key) => key.startsWith(prefix));

export function writeItem(key, value) {
  if (getOwner() !== pageOwner) return;
  try {
    sessionStorage.setItem(key, JSON.stringify(value));
  } catch {
    // `value` exceeds the storage quota. An older value must not be restored instead.
    deleteItem(key);
  }
}

if (userId && sessionStorage.getItem(OWNER_KEY) !== pageOwner) {
  sessionStorage.clear();
  sessionStorage.setItem(OWNER_KEY, pageOwner);
}

addEventListener("storage", ({ key }) => key === SIGN_OUT_KEY && sessionStorage.clear());
addEventListener("submit", ({ defaultPrevented, target: form, submitter }) => {
  if (defaultPrevented) return;
  const action = new FormData(form, submitter).get("do");
  if (!form.getAttribute("action")?.endsWith("/logout") && action !== "sign-out") return;
  sessionStorage.clear();
  localStorage.setItem(SIGN_OUT_KEY, Date.now());
});
