// JSON for people to read and edit.

// These can reorder or hide text, which would make a person approve something other than what they read.
const DECEPTIVE = /[\u007f-\u009f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

/** As JSON.parse, but integers past 2^53 keep every digit. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER ? JSON.rawJSON(context.source) : value,
  );
}

export function parseField(name, text) {
  try {
    return parse(text);
  } catch (error) {
    throw new Error(`${name} must be JSON: ${error.message}`);
  }
}

/** Rejects null too, which the API would read as "not given". */
export function parseObject(name, text) {
  const value = parseField(name, text);
  if (value?.constructor !== Object) throw new Error(`${name} must be a JSON object, such as {"id": 1}.`);
  return value;
}

/** On one line, unless it is longer than `room`. */
export function pretty(value, room = 300) {
  const spread = JSON.stringify(value, null, 2);
  const text = JSON.stringify(value).length > room ? spread : spread.replace(/\n */g, " ");
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(DECEPTIVE, (character) => character.split("").map(escape).join(""));
}
