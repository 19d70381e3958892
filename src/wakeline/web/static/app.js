// Local times, live regions and a few keys. Every page works without it.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Times

const FORMS = {
  full: new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "medium" }),
  long: new Intl.DateTimeFormat([], { dateStyle: "full", timeStyle: "long" }),
  date: new Intl.DateTimeFormat([], { dateStyle: "medium" }),
  clock: new Intl.DateTimeFormat([], { timeStyle: "medium" }),
  ago: { format: relative },
};

function relative(moment) {
  const seconds = (Date.now() - moment) / 1000;
  if (Math.abs(seconds) >= 7 * 86400) return FORMS.date.format(moment);
  const units = [[86400, "d"], [3600, "h"], [60, "m"]];
  const [size, unit] = units.find(([size]) => Math.abs(seconds) >= size) ?? [1, "s"];
  const amount = Math.floor(Math.abs(seconds) / size) + unit;
  if (seconds < -1) return `in ${amount}`;
  return seconds < 10 ? "just now" : `${amount} ago`;
}

function localise(root) {
  for (const time of all("time[data-form]", root)) {
    const moment = new Date(time.dateTime);
    const text = FORMS[time.dataset.form].format(moment);
    if (time.textContent !== text) time.textContent = text;
    time.title = FORMS.long.format(moment);
  }
}

// Live regions

// Changes `old` in place, so that focus, typed text, scrolling and what is open all stay.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // A node with an id is only ever itself, so that a button never comes to mean another row.
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const spare = Map.groupBy(old.childNodes, key);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
}

const PROBLEMS = {
  401: "You are signed out. Reload the page to sign in.",
  404: "This is no longer in the store.",
  503: "The store cannot be reached.",
};

// Gives a `page` or a `problem`.
async function load(address) {
  try {
    const options = { headers: { "x-refresh": "1" }, signal: AbortSignal.timeout(60000) };
    const response = await fetch(address, options);
    if (!response.ok) {
      return { problem: PROBLEMS[response.status] ?? `The server answered ${response.status}.` };
    }
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    localise(page);
    return { page };
  } catch {
    return { problem: "The server is not answering." };
  }
}

function update(regions, page) {
  const [focused, root] = [document.activeElement, document.documentElement];
  const wasAtEnd = scrollY > 0 && scrollY + innerHeight >= root.scrollHeight - 4;
  for (const region of regions) {
    const fresh = page.getElementById(region.id);
    if (fresh) morph(region, fresh);
    else region.removeAttribute("data-live");
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  // Whoever has scrolled to the end of a region with `data-tail` stays there as it grows.
  if (wasAtEnd && regions.some((region) => "tail" in region.dataset)) scrollTo(0, root.scrollHeight);
}

// An element with an id and `data-live="SECONDS"` follows the same element of this page on the
// server, or of the page at `data-from`.
const source = (region) => region.dataset.from ?? location.href;
const answers = new Map();
const opened = { at: Date.now(), took: 0 };

async function refresh() {
  const sources = Map.groupBy(all("[data-live]"), source);
  for (const [address, regions] of document.hidden ? [] : sources) {
    const seconds = Math.min(...regions.map((region) => Number(region.dataset.live) || 2));
    const { at, took } = answers.get(address) ?? opened;
    const began = Date.now();
    // A slow search is repeated less often.
    if (began - at < Math.max(seconds * 1000, 4 * took)) continue;
    const { page, problem } = await load(address);
    answers.set(address, { at: Date.now(), took: page ? Date.now() - began : 0, problem });
    if (page && address === source(regions[0])) update(regions, page);
  }
  const problem = [...sources.keys()].map((address) => answers.get(address)?.problem).find(Boolean);
  const away = document.getElementById("away");
  const text = problem ? `${problem} What you see may be out of date.` : "";
  if (away.textContent !== text) Object.assign(away, { textContent: text, hidden: !text });
  setTimeout(refresh, 250);
}

// A link with `data-swap="ID"` changes the address and that element, and leaves the rest in place.
async function swap(link) {
  const [address, region] = [link.href, document.getElementById(link.dataset.swap)];
  history.replaceState(null, "", address);
  delete region.dataset.from;
  const { page } = await load(address);
  if (location.href !== address) return;
  if (page) update([region], page);
  else location.reload();
}

// Clicks, forms and keys

document.addEventListener("click", (event) => {
  if (event.target.closest("[data-back]")) history.back();
  const link = event.target.closest("a[data-swap]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    swap(link);
  }
});

// An arrow key changes a list at each press, so the form waits until someone has arrived.
let usesKeys, submission;
document.addEventListener("pointerdown", () => (usesKeys = false));
document.addEventListener("keydown", () => (usesKeys = true));
document.addEventListener("change", ({ target }) => {
  if (!target.matches("form[data-auto] :is(select, [type=checkbox])")) return;
  clearTimeout(submission);
  submission = setTimeout(() => target.form.requestSubmit(), usesKeys ? 700 : 0);
});

// Empty fields stay out of the address.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.getAttribute("method") === "post") return;
  const filled = [...formData].filter(([, value]) => value !== "");
  for (const name of new Set(formData.keys())) formData.delete(name);
  for (const [name, value] of filled) formData.append(name, value);
}, true);

// `/` goes to the search field, `j` and `k` through the links with `data-item`, and Escape follows
// the link with `data-close`.
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input:not([type=checkbox]), textarea, select")) return;
  if (key === "Escape" && !document.querySelector(":popover-open")) all("[data-close]")[0]?.click();
  const items = all("[data-item]").filter((item) => !item.closest("details:not([open]) > :not(summary)"));
  const step = { j: 1, k: -1, ...(items.includes(target) && { ArrowDown: 1, ArrowUp: -1 }) }[key];
  const from = items.includes(target) ? target : document.querySelector("[data-item][aria-current]");
  const next = key === "/" ? document.querySelector("[type=search]") : items[items.indexOf(from) + step];
  if (!next) return;
  event.preventDefault();
  next.focus();
  if (next.dataset.swap && next.matches("[data-item]")) swap(next);
});

// Tab goes round an open dialog, and not on to the page behind it.
document.addEventListener("keydown", (event) => {
  const stops = all(":popover-open :is(button, textarea, input:not([type=hidden]))");
  const [from, to] = event.shiftKey ? [stops[0], stops.at(-1)] : [stops.at(-1), stops[0]];
  if (event.key !== "Tab" || event.target !== from) return;
  event.preventDefault();
  to.focus();
});

// After a refused form, going back or reloading asks for the page, and does not send the form again.
history.replaceState(null, "", location.href);
// So that a date that someone types means their own day.
document.cookie = `wakeline-zone=${FORMS.full.resolvedOptions().timeZone}; path=/; samesite=lax`;
localise(document);
setInterval(() => localise(document), 15000);
refresh();
