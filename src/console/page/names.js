// The names of files and nodes: how each is shown, and the URL that it links to.
//
// A file name is bytes, which need not be UTF-8. So the page keeps file names percent-escaped, and
// decodes them only to show them.

/** The escapes of one UTF-8 character, or else of a single byte. */
const SEQUENCE =
  /%[cd][\da-f]%[89ab][\da-f]|%e[\da-f](%[89ab][\da-f]){2}|%f[0-4](%[89ab][\da-f]){3}|%[\da-f]{2}/gi;
/** Control characters, and those that would reorder the text around them. */
const INVISIBLE = /[\p{Cc}\p{Bidi_Control}]/gu;
/** @type {Record<string, string>} */
const ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
/** A host name, an IPv4 address or a bracketed IPv6 address, and then a port. */
const HOST_AND_PORT = /^([\w.-]+|\[[\da-f:.]+\]):\d+$/i;

/** Spells out invisible characters, as the command line does. @param {string} text */
export function printable(text) {
  return text.replace(INVISIBLE, (one) => ESCAPES[one] ?? `\\u{${one.charCodeAt(0).toString(16)}}`);
}

/** Decodes a file name, and shows a byte that is not UTF-8 as in `\xe9`. @param {string} escaped */
export function decodeName(escaped) {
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

/** The names in these escaped paths, one after another. @param {string[]} paths */
export const namesOf = (...paths) => paths.flatMap((path) => path.split("/")).filter(Boolean);

/**
 * The page of a directory's snapshots, or with a name that of one, or of a path within that.
 * @param {string} root
 * @param {string[]} beneath
 */
export const snapshotLink = (root, ...beneath) => fileLink(namesOf(root, ".snapshot", ...beneath));

/** The console's page for a DataNode. @param {string} name The DataNode's name, or its host's. */
export const dataNodeLink = (name) => `#/nodes/${encodeURIComponent(name)}`;

/**
 * The URL of `/` on a node, or undefined unless `address` is a plain `host:port`. Either all nodes
 * of a cluster use TLS or none does, so the scheme is that of this page.
 * @param {string} address
 */
export function nodeUrl(address) {
  const url = `${location.protocol}//${address}/`;
  return HOST_AND_PORT.test(address) && URL.canParse(url) ? url : undefined;
}
