// Keeps the Audit page's date fields, keys and verify command in step with its form.

const form = document.querySelector("#audit");

function updatePage() {
  // Disabled fields are not submitted, so hidden dates cannot conflict with a listed period.
  const otherDates = form.querySelector("#other-dates");
  otherDates.hidden = otherDates.disabled = form.elements.period.value !== "";

  const checkboxes = [...form.querySelectorAll("[name=project]:checked")];
  const needsSinkFiles = checkboxes.some(({ dataset }) => ["sink", "previous_sink"].includes(dataset.location));
  document.querySelector("#verify-command").textContent = [
    `sayso verify ARCHIVE.zip${needsSinkFiles ? " SINK_DIRECTORY" : ""}`,
    ...checkboxes.map(({ dataset }) => `--key ${dataset.key}`),
  ].join(" \\\n  ");

  const selectedIds = new Set(checkboxes.map(({ value }) => value));
  for (const item of document.querySelectorAll("[data-project]")) item.hidden = !selectedIds.has(item.dataset.project);
}

if (form) {
  form.addEventListener("change", updatePage);
  addEventListener("pageshow", updatePage); // The browser may have restored the fields.
  updatePage();

  // A download does not replace the page, so the previous attempt's error would stay.
  form.addEventListener("submit", () => {
    for (const message of form.querySelectorAll("[role=alert]")) message.remove();
    for (const field of form.querySelectorAll("[aria-invalid]")) {
      field.removeAttribute("aria-invalid");
      field.removeAttribute("aria-describedby");
    }
  });
}
