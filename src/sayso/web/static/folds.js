// Keeps a <details> element open when a live update replaces it.

// Returns the elements by their summary's text, in document order.
const groupFolds = (root) => Map.groupBy(root.querySelectorAll("details"), (fold) => fold.querySelector("summary")?.textContent);

export function copyOpenFolds(oldRoot, newRoot) {
  const oldFolds = groupFolds(oldRoot);
  for (const [summary, newFolds] of groupFolds(newRoot)) {
    for (const [index, fold] of newFolds.entries()) fold.open ||= oldFolds.get(summary)?.[index]?.open;
  }
}
