// Submits the filter form on change, scrolls the current approval's row into view, and focuses its pane.

const filterForm = document.querySelector("#filters");

if (filterForm) {
  filterForm.querySelector("button").hidden = true;
  filterForm.addEventListener("change", ({ target }) => target.matches("select, [type=checkbox]") && filterForm.requestSubmit());
  filterForm.addEventListener("formdata", ({ formData }) => {
    for (const [name, value] of [...formData]) if (!value) formData.delete(name);
    if (!["from", "to", "period"].some((name) => formData.has(name))) formData.delete("timeZone");
  });

  const listPane = document.querySelector(".list-pane");
  const currentRow = listPane.querySelector(".row[aria-current]");
  if (currentRow && currentRow.offsetTop > listPane.clientHeight * 0.8) {
    listPane.scrollTop = currentRow.offsetTop - listPane.clientHeight / 2;
  }
}

// The pane scrolls on its own, so PageDown and the arrow keys reach it only while it has the focus.
if (!location.hash && !document.querySelector("[autofocus]")) {
  document.querySelector("#item")?.focus({ preventScroll: true });
}
