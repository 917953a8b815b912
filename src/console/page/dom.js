// Making and updating elements. A string only ever becomes a text node, never markup.

/**
 * @typedef {Node | string | false | null | undefined} Child
 * @typedef {Record<string, string | number | false | undefined>} Attributes
 */

/** Returns the function that makes elements in this namespace. @param {string} namespace */
function elementFactory(namespace) {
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

export const html = elementFactory("http://www.w3.org/1999/xhtml");
export const svg = elementFactory("http://www.w3.org/2000/svg");

/**
 * A share from 0 to 1 as an SVG percentage. Bars are drawn in SVG because the page's content
 * security policy forbids `style` attributes.
 * @param {number} share
 */
export const svgPercent = (share) => `${(100 * share).toFixed(3)}%`;

/**
 * Gives `parent` these children with the fewest changes, so that focus, selected text, typing and
 * opened `details` elements survive a refresh.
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
 * Leaves `open` alone, because the user sets that attribute by opening a `details` element.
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
