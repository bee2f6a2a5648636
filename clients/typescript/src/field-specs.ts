// Builds an envelope's `editableFields` from the JSON Schema of a tool's parameters.

import type { FieldSpec } from "./envelope.js";
import type { PathTree, SchemaNode } from "./schema.js";

export type FieldSpecs = Record<string, FieldSpec>;

const FIELD_TYPES: Record<string, "string" | "int" | "float" | "bool"> = {
  string: "string",
  integer: "int",
  number: "float",
  boolean: "bool",
};
const FORMATS = ["date", "date-time", "time", "uuid"];
// Bounds the specs of a recursive schema that is editable as a whole.
const MAX_IMPLICIT_DEPTH = 3;

/** Throws a TypeError if a path in `editable` is hidden, or has a type that a form cannot edit. */
export function buildFieldSpecs(schema: SchemaNode, editable: PathTree, hidden?: PathTree, path: string[] = []) {
  const isImplicit = editable.size === 0 && path.length > 0 && path.length <= MAX_IMPLICIT_DEPTH;
  const specs: FieldSpecs = {};
  for (const name of isImplicit ? schema.propertyNames : editable.keys()) {
    const memberPath = [...path, name];
    const isHidden = hidden?.get(name)?.size === 0;
    const spec = !isHidden && buildSpec(schema.getProperty(name), editable.get(name), hidden?.get(name), memberPath);
    if (spec) specs[name] = spec;
    else if (!isImplicit) {
      const reason = isHidden ? "it is hidden" : "the schema gives it no type that a form can edit. Use editableFields";
      throw new TypeError(`${memberPath.join(".")} cannot be editable: ${reason}.`);
    }
  }
  return specs;
}

/** Adds the schema's formats to explicit `specs`, so that the form refuses a date that the tool would misread. */
export function addFormats(specs: FieldSpecs = {}, schema: SchemaNode): FieldSpecs {
  const entries = Object.entries(specs).map(([name, spec]) => {
    const format = spec.type === "string" ? getFormat(schema.getProperty(name)) : undefined;
    return [name, { format, ...spec }];
  });
  return Object.fromEntries(entries);
}

function buildSpec(
  schema: SchemaNode,
  editable: PathTree = new Map(),
  hidden: PathTree | undefined,
  path: string[],
): FieldSpec | undefined {
  const element = schema.element;
  let spec: FieldSpec | undefined;
  if (element.propertyNames.length > 0 || editable.size > 0) {
    const fields = buildFieldSpecs(element, editable, hidden, path);
    if (Object.keys(fields).length > 0) spec = { type: "object", fields };
  } else spec = buildScalarSpec(element);
  if (!spec || schema.type !== "array") return spec;
  if (spec.type === "bool" || spec.type === "enum" || spec.type === "array") return undefined;
  return {
    ...spec,
    type: "array",
    items: spec.type,
    minItems: schema.keywords.minItems,
    maxItems: schema.keywords.maxItems,
  };
}

function buildScalarSpec(schema: SchemaNode): FieldSpec | undefined {
  const { keywords } = schema;
  const options = ("const" in keywords ? [keywords.const] : keywords.enum)?.filter(
    (option: unknown) => option !== null,
  );
  if (options)
    return options.every((option: unknown) => typeof option === "string") ? { type: "enum", options } : undefined;
  const type = FIELD_TYPES[schema.type ?? ""];
  if (type === "int" || type === "float") return { type, ...buildNumericLimits(schema, type === "int") };
  if (type === "string") {
    return { type, minLength: keywords.minLength, maxLength: keywords.maxLength, format: getFormat(schema) };
  }
  return type && { type };
}

function getFormat({ keywords }: SchemaNode): FieldSpec["format"] {
  return FORMATS.includes(keywords.format) ? keywords.format : undefined;
}

function buildNumericLimits({ keywords }: SchemaNode, isInteger: boolean): Partial<FieldSpec> {
  const { minimum = -Infinity, exclusiveMinimum = -Infinity, multipleOf: step } = keywords;
  const { maximum = Infinity, exclusiveMaximum = Infinity } = keywords;
  // A form has no exclusive limits. For a float, the tool's own validation refuses the limit itself.
  let min = Math.max(minimum, isInteger ? Math.floor(exclusiveMinimum) + 1 : exclusiveMinimum);
  const max = Math.min(maximum, isInteger ? Math.ceil(exclusiveMaximum) - 1 : exclusiveMaximum);
  // Zod gives every integer the limits of a safe integer, which would only clutter the form.
  const isLimit = (limit: number) => Math.abs(limit) < Number.MAX_SAFE_INTEGER;
  // `step` counts from `min`, but `multipleOf` counts from zero.
  if (step && isLimit(min)) min = removeRoundingError(Math.ceil(removeRoundingError(min / step)) * step);
  return { min: isLimit(min) ? min : undefined, max: isLimit(max) ? max : undefined, step };
}

function removeRoundingError(value: number): number {
  return Number(value.toPrecision(15));
}
