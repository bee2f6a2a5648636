// Finds the input for which a tool's own validation yields exactly the approved args.
//
// The approved args cannot simply be passed to the tool. They lack hidden values, and they are the output of
// transforms, which need not be idempotent: one that converts to cents would multiply an amount twice. So only the
// differences are applied to the caller's input, and the validated result is compared with the approved args.

import { encodeCanonical } from "./canonical.js";
import type { FieldSpec, Json } from "./envelope.js";
import type { FieldSpecs } from "./field-specs.js";
import type { PathTree, ToolParameters } from "./schema.js";
import { buildVisibleArgs, copyValue, countHiddenValues, isPlainObject, mapMembers } from "./visible-args.js";

/** One call's arguments, in three forms. */
export interface Arguments {
  /** Before validation. */
  input: Json;
  /** As the tool receives them. */
  values: Json;
  /** As reviewers and rules see them. */
  visibleArgs: Json;
}

const DATE_TIME_WITH_OFFSET = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d(\.\d{1,3}0*)?)?(Z|[+-]\d\d:\d\d)$/;

/** `values` is the result of validating `input`. */
export function snapshotArguments(input: unknown, values: unknown, hidden: PathTree): Arguments {
  if (countHiddenValues(input, hidden) > countHiddenValues(values, hidden)) {
    throw new TypeError("The schema moves or removes a hidden field, so its value could reach the reviewer.");
  }
  const copies = copyValue(values as Json, hidden);
  return { input: copyValue(input as Json, hidden), values: copies, visibleArgs: buildVisibleArgs(copies, hidden) };
}

/** Returns the arguments to execute. Throws if the tool would receive anything but `approvedArgs`. */
export async function applyApprovedArgs(
  { validate = (input) => input }: ToolParameters,
  proposed: Arguments,
  approvedArgs: Json,
  hidden: PathTree,
  specs: FieldSpecs,
): Promise<Arguments> {
  JSON.stringify(approvedArgs, rejectBigInt);
  // Converts the values again, because an instance of a class is not copied and could have changed.
  if (isEqual(buildVisibleArgs(proposed.values, hidden), approvedArgs)) return proposed;
  const validateInput = async (input: unknown) =>
    snapshotArguments(input, await validate(copyValue(input, hidden)), hidden);
  const input = applyChanges(proposed.input, proposed.visibleArgs, approvedArgs, hidden, specs);
  let result = await validateInput(input);
  if (findDifference(result.values, result.visibleArgs, approvedArgs) === undefined) return result;
  // A default such as randomUUID() differs on each validation, so pass the approved value explicitly.
  result = await validateInput(pinDefaults(input, result.visibleArgs, approvedArgs));
  const differingPath = findDifference(result.values, result.visibleArgs, approvedArgs);
  if (differingPath)
    throw new TypeError(
      `The tool would receive a value of ${differingPath.join(".")} that differs from the approved one.`,
    );
  return result;
}

function rejectBigInt(_key: string, value: unknown): unknown {
  if (typeof value === "bigint") throw new TypeError(`A JavaScript number cannot hold ${value} exactly.`);
  return value;
}

function isEqual(left: unknown, right: unknown): boolean {
  return encodeCanonical(left) === encodeCanonical(right);
}

function applyChanges(
  input: unknown,
  proposed: unknown,
  approved: unknown,
  hidden?: PathTree,
  specs?: FieldSpecs,
): unknown {
  if (isEqual(proposed, approved)) return input;
  if (isPlainObject(input) && isPlainObject(proposed) && isPlainObject(approved)) {
    const changes = Object.entries(approved)
      .filter(([name, member]) => !isEqual(proposed[name], member))
      .map(([name, member]) => [
        name,
        applyChanges(input[name], proposed[name], member, hidden?.get(name), specs?.[name]?.fields),
      ]);
    return { ...input, ...Object.fromEntries(changes) };
  }
  if (
    Array.isArray(proposed) &&
    proposed.some(isPlainObject) &&
    hasLength(input, proposed.length) &&
    Array.isArray(approved)
  ) {
    const indexes = matchRows(proposed, approved, specs, Boolean(hidden?.size));
    return indexes.map((index, position) =>
      applyChanges(input[index], proposed[index], approved[position], hidden, specs),
    );
  }
  if (hidden?.size) throw new TypeError("A changed value contains a hidden field, which cannot be restored.");
  // Without a schema, only the proposed value has the type that the tool expects.
  if (input instanceof Date) return new Date(approved as string);
  if (typeof input === "bigint") return BigInt(approved as string);
  if (typeof input === "object" && input !== null && !Array.isArray(input) && !isPlainObject(input)) {
    throw new TypeError(`An edited value cannot be converted to ${input.constructor.name}.`);
  }
  return approved;
}

/** Returns the index of the proposed row that each approved row came from. Rows can be removed, but not added or moved. */
function matchRows(
  proposed: unknown[],
  approved: unknown[],
  specs: FieldSpecs | undefined,
  hasHiddenValues: boolean,
): number[] {
  if (proposed.length === approved.length) return [...proposed.keys()];
  const encodeLockedPart = (row: unknown) => encodeCanonical(extractLockedPart(row, specs));
  const [proposedKeys, approvedKeys] = [proposed.map(encodeLockedPart), approved.map(encodeLockedPart)];
  const firstIndexes = matchSubsequence(proposedKeys, approvedKeys);
  if (firstIndexes.length < approved.length) throw new TypeError("An approved row matches no proposed row.");
  const reversedIndexes = matchSubsequence(proposedKeys.toReversed(), approvedKeys.toReversed());
  const lastIndexes = reversedIndexes.map((index) => proposed.length - 1 - index).reverse();
  if (isEqual(firstIndexes, lastIndexes)) return firstIndexes;
  // A guess between similar rows could give one row's secret to another.
  if (hasHiddenValues)
    throw new TypeError("Rows cannot be told apart after a removal, because their locked fields are equal.");
  const unchangedIndexes = matchSubsequence(proposed.map(encodeCanonical), approved.map(encodeCanonical));
  return unchangedIndexes.length === approved.length ? unchangedIndexes : firstIndexes;
}

function matchSubsequence(proposedKeys: string[], approvedKeys: string[]): number[] {
  const indexes: number[] = [];
  for (const [index, key] of proposedKeys.entries()) if (key === approvedKeys[indexes.length]) indexes.push(index);
  return indexes;
}

function extractLockedPart(value: unknown, specs: FieldSpecs = {}): unknown {
  if (!isPlainObject(value)) return value;
  return mapMembers(value, (member, name) => {
    const spec: FieldSpec | undefined = Object.hasOwn(specs, name) ? specs[name] : undefined;
    if (!spec) return member;
    return spec.type === "object" ? extractLockedPart(member, spec.fields) : undefined;
  });
}

/** Adds the approved value wherever the input has none and the tool's default differs from it. */
export function pinDefaults(input: unknown, actual: any, approved: unknown): unknown {
  if (isEqual(actual, approved)) return input;
  if (isPlainObject(input) && isPlainObject(approved)) {
    return { ...input, ...mapMembers(approved, (member, name) => pinDefaults(input[name], actual?.[name], member)) };
  }
  if (Array.isArray(input) && hasLength(approved, input.length)) {
    return input.map((row, index) => pinDefaults(row, actual?.[index], approved[index]));
  }
  return input ?? approved;
}

/** Returns the path of the first value whose meaning differs. `visible` is the JSON of `value`. */
function findDifference(value: any, visible: any, approved: any): string[] | undefined {
  // A Date has no offset, so its JSON can differ from the reviewer's text for the same instant.
  if (value instanceof Date && DATE_TIME_WITH_OFFSET.test(approved) && Date.parse(approved) === value.getTime()) return;
  const areObjects = isPlainObject(visible) && isPlainObject(approved);
  if (!areObjects && !(Array.isArray(visible) && hasLength(approved, visible.length))) {
    return visible === approved ? undefined : [];
  }
  for (const name of new Set([...Object.keys(visible), ...Object.keys(approved)])) {
    const path = findDifference(value[name], (visible as Json)[name], (approved as Json)[name]);
    if (path) return [name, ...path];
  }
}

function hasLength(value: unknown, length: number): value is unknown[] {
  return Array.isArray(value) && value.length === length;
}
