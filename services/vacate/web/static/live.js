// Fetches the page again and changes only what differs, so that scroll, focus and selection stay.
"use strict";

const PERIOD_MS = 2000;
const keyOf = (node) => (node instanceof Element && (node.id || node.dataset.key)) || null;

function update(node, fresh) {
  if (!(node instanceof Element)) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  // A child is matched by its key, or else by its place among those of its kind.
  const spare = new Map();
  const kindOf = (child) => `${child.nodeName} ${keyOf(child)}`;
  for (const child of node.childNodes) {
    if (!spare.has(kindOf(child))) spare.set(kindOf(child), []);
    spare.get(kindOf(child)).push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const match = spare.get(kindOf(child))?.shift();
    if (match) update(match, child);
    return match ?? child;
  });
  for (const children of spare.values()) for (const child of children) child.remove();
  // Moving an element takes its focus, so the others move around the one that has it.
  const anchor = wanted.findIndex((child) => child.contains(document.activeElement));
  let next = node.firstChild;
  for (const [index, child] of wanted.entries()) {
    if (child === next || index === anchor) next = child.nextSibling;
    else node.insertBefore(child, next);
  }
}

const live = document.getElementById("live");
let answeredAt = new Date();

function report(stale) {
  const words = stale ? `Stale since ${answeredAt.toISOString().slice(11, 19)}` : "Live";
  if (live.textContent !== words) live.textContent = words;
  document.body.classList.toggle("stale", stale);
}

async function refresh() {
  // Built from its parts, since fetch refuses an address that holds a password.
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(10000) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.status >= 500 || !fresh.getElementById("content")) throw new Error(response.statusText);
  update(document.getElementById("content"), fresh.getElementById("content"));
  document.title = fresh.title;
  answeredAt = new Date();
}

async function keepFresh() {
  report(false);
  for (;;) {
    // A hidden tab still shows its title, so it goes on, slowly.
    await new Promise((wake) => {
      setTimeout(wake, document.hidden ? 15 * PERIOD_MS : PERIOD_MS);
      document.onvisibilitychange = wake;
    });
    await refresh().then(() => report(false), () => report(true));
  }
}

keepFresh();
