// Making and updating elements. A string only ever becomes a text node, never markup.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | false | undefined>} Attributes
 */

/** @param {string} namespace */
function maker(namespace) {
  /**
   * @param {string} name A tag and its classes, as in `td.number.quiet`.
   * @param {Attributes} attributes
   * @param {(Child | Child[])[]} children
   */
  return (name, attributes = {}, ...children) => {
    const [tag, ...classes] = name.split(".");
    const element = document.createElementNS(namespace, tag);
    element.classList.add(...classes.filter(Boolean));
    for (const [key, value] of Object.entries(attributes)) {
      if (value !== false && value !== undefined) element.setAttribute(key, String(value));
    }
    for (const child of children.flat()) {
      if (child) element.append(child);
    }
    return element;
  };
}

export const html = maker("http://www.w3.org/1999/xhtml");
export const svg = maker("http://www.w3.org/2000/svg");

/**
 * A share as an SVG length. The page's policy allows no `style` attribute to hold one.
 * @param {number} share
 */
export const along = (share) => `${(100 * share).toFixed(3)}%`;

/**
 * Gives `parent` these children with the fewest changes, so that focus, selected text, typing and
 * opened details outlast a refresh.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const present = [...parent.childNodes];
  present.slice(wanted.length).forEach((node) => node.remove());
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) {
      parent.append(node);
    } else if (old.isEqualNode(node)) {
      return;
    } else if (
      old instanceof Element &&
      node instanceof Element &&
      old.nodeName === node.nodeName
    ) {
      copyAttributes(node, old);
      update(old, [...node.childNodes]);
    } else {
      old.replaceWith(node);
    }
  });
}

/**
 * @param {Element} from
 * @param {Element} to
 */
function copyAttributes(from, to) {
  for (const name of new Set([...from.getAttributeNames(), ...to.getAttributeNames()])) {
    const value = from.getAttribute(name);
    if (name === "open" || value === to.getAttribute(name)) continue;
    if (value === null) to.removeAttribute(name);
    else to.setAttribute(name, value);
  }
}
