// Runs the browser's passkey prompts. Options and results are WebAuthn's JSON forms, with base64url for bytes.
// Each function rejects with an Error whose message can be shown to the user.

const CANCELLED_MESSAGE = "The passkey prompt was cancelled, timed out or found no passkey. Nothing was changed.";
const ERROR_MESSAGES = {
  NotAllowedError: CANCELLED_MESSAGE,
  AbortError: CANCELLED_MESSAGE,
  InvalidStateError: "This device already has a passkey for your account.",
  ConstraintError: "This device cannot store a passkey that is protected by a PIN or biometrics.",
};

export function createCredential(options) {
  return runPrompt(options.rp.id, () =>
    navigator.credentials.create({ publicKey: PublicKeyCredential.parseCreationOptionsFromJSON(options) }),
  );
}

export function getAssertion(options, signal) {
  return runPrompt(options.rpId, () =>
    navigator.credentials.get({ publicKey: PublicKeyCredential.parseRequestOptionsFromJSON(options), signal }),
  );
}

async function runPrompt(rpId, requestCredential) {
  if (location.hostname !== rpId) throw new Error(`Passkeys work only at ${rpId}. Open this page at that address.`);
  if (!globalThis.PublicKeyCredential?.parseRequestOptionsFromJSON) {
    throw new Error("This browser does not support passkeys. Update it, or use another browser.");
  }
  try {
    return (await requestCredential()).toJSON();
  } catch (error) {
    throw new Error(ERROR_MESSAGES[error.name] ?? `The passkey prompt failed: ${error.message}`, { cause: error });
  }
}
