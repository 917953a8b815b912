// File names are bytes, so the page keeps them percent-escaped, and decodes them only to show them.

/** One character's worth of UTF-8, or else one byte. */
const SEQUENCE =
  /%[cd][\da-f]%[89ab][\da-f]|%e[\da-f](%[89ab][\da-f]){2}|%f[0-4](%[89ab][\da-f]){3}|%[\da-f]{2}/gi;
/** Control characters, and those that would reorder the text around them. */
const UNSEEN = /[\p{Cc}\p{Bidi_Control}]/gu;
/** @type {Record<string, string>} */
const SPELLINGS = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };

/** Spells out what cannot be seen, as the command line does. @param {string} text */
export function printable(text) {
  return text.replace(UNSEEN, (one) => SPELLINGS[one] ?? `\\u{${one.charCodeAt(0).toString(16)}}`);
}

/** @param {string} escaped */
export function readable(escaped) {
  const decode = (/** @type {string} */ sequence) => {
    try {
      return decodeURIComponent(sequence);
    } catch {
      return sequence.toLowerCase().replaceAll("%", "\\x");
    }
  };
  return printable(escaped.replace(SEQUENCE, decode));
}

/** @param {string} typed */
export const escapeTyped = (typed) => encodeURIComponent(typed).replaceAll("%2F", "/");

/** @param {string[]} names Escaped, from the root down. */
export const fileLink = (names) => ["#/files", ...names].join("/");
