"use strict";
const ROWS_AT_A_TIME = 200;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
const filters = ["search", "status", "cause", "gpu"].map(byId).filter(Boolean);
const findings = new Map(
  all("[data-name]").map((element) => [
    element.dataset.name,
    { element, links: element.dataset.links.split(" "), text: element.dataset.words.toLowerCase() },
  ]),
);
const rows = all("tbody tr").map((element) => ({
  element,
  name: element.querySelector("th").textContent.toLowerCase(),
  statuses: element.dataset.statuses.split(" "),
  causes: element.dataset.causes.split(" ").filter(Boolean),
  lacks: [...element.querySelectorAll("[data-lacks]")].map((cell) => cell.dataset.lacks),
}));
const STATUSES = ["ok", "broken", "unloadable", "unchecked", "skipped", "warning"];
let most = ROWS_AT_A_TIME;

// A status is a whole word, so that "ok" finds neither "broken" nor "tokenizers".
function searchFor(word) {
  if (STATUSES.includes(word)) return (row) => row.statuses.includes(word) || row.name.split("/")[0] === word;
  const holders = new Set([...findings.keys()].filter((name) => findings.get(name).text.includes(word)));
  return (row) => row.name.includes(word) || row.element.dataset.builtFor.includes(word) || row.causes.some((name) => holders.has(name));
}

function show() {
  const query = byId("search").value.toLowerCase().trim();
  const searches = query.split(/\s+/).filter(Boolean).map(searchFor);
  const [status, cause, gpu] = ["status", "cause", "gpu"].map((id) => byId(id)?.value);
  const fitting = rows.filter(
    (row) =>
      (!status || row.statuses.includes(status)) &&
      (!cause || row.causes.includes(cause)) &&
      (!gpu || row.lacks.includes(gpu)) &&
      searches.every((fits) => fits(row)),
  );
  // The module itself comes before those that only mention it.
  const rank = (row) => (!query ? 0 : row.name === query ? 0 : row.name.startsWith(`${query}/`) ? 1 : 2);
  const shown = fitting.sort((one, other) => rank(one) - rank(other)).slice(0, most);
  for (const row of rows) row.element.hidden = true;
  for (const row of shown) row.element.hidden = false;
  document.querySelector("tbody").prepend(...shown.map((row) => row.element));

  const involved = new Set(fitting.flatMap((row) => row.causes));
  const isFiltered = filters.some((filter) => filter.value);
  for (const [name, { element }] of findings) {
    const isOld = status === "new" && !element.querySelector(".new");
    element.hidden = cause ? name !== cause : isOld || (isFiltered && !involved.has(name));
    if (name === cause) element.open = true;
  }
  byId("shown").textContent = `${fitting.length} of ${rows.length} modules match`;
  byId("left").textContent = `The table stops here, after ${shown.length} of ${fitting.length}.`;
  byId("cut").hidden = fitting.length <= most;
  showCommands(cause);
  markWhatScrolls();
}

const shownCommands = () => document.querySelector(".commands:not([hidden]) pre");

function showCommands(cause) {
  if (!byId("copy")) return;
  for (const box of all(".commands")) box.hidden = box.dataset.for !== cause;
  byId("copy").hidden = !shownCommands();
  byId("copy").textContent = "Copy";
}

function markWhatScrolls() {
  for (const box of all(".wide")) box.previousElementSibling.hidden = box.scrollWidth <= box.clientWidth;
}

function readAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  // A cause has a name for each code that it shows as, since the leading one can change.
  const known = [...findings.keys()].find((name) => findings.get(name).links.includes(wanted.get("cause")));
  if (known && !findings.has(wanted.get("cause"))) wanted.set("cause", known);
  for (const filter of filters) filter.value = wanted.get(filter.id) ?? "";
  const absent = ["cause", "status", "gpu"].filter((id) => wanted.get(id) && wanted.get(id) !== byId(id)?.value);
  for (const id of absent) if (byId(id)) byId(id).value = "";
  const names = absent.map((id) => `${id === "gpu" ? "GPU" : id} ${wanted.get(id)}`).join(", and no ");
  byId("stale").textContent = `This report has no ${names}, so the page is not filtered by that as the link asks.`;
  byId("stale").hidden = !absent.length;
  most = ROWS_AT_A_TIME;
  show();
}

function writeAddress(event) {
  const hash = `#${new URLSearchParams(filters.filter((filter) => filter.value).map((filter) => [filter.id, filter.value]))}`;
  // The search also reports a change as it loses the focus. Moving the rows then would lose the click that took it.
  if (hash === (location.hash || "#")) return;
  // One search is one step of the history, however many letters it has.
  const isTyping = event.target === byId("search");
  history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", hash);
  readAddress();
}

byId("filters").addEventListener("input", writeAddress);
byId("filters").addEventListener("change", writeAddress);
byId("filters").addEventListener("reset", (event) => setTimeout(() => writeAddress(event)));
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", () => {
  const firstAdded = most;
  most += 5 * ROWS_AT_A_TIME;
  show();
  document.querySelector("tbody").rows[firstAdded].focus();
});
byId("copy")?.addEventListener("click", () => {
  getSelection().selectAllChildren(shownCommands());
  // The clipboard API is not there for a page that is served without TLS.
  byId("copy").textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (!link) return;
  event.preventDefault();
  if (link.id !== "to-modules") {
    history.pushState({}, "", link.getAttribute("href"));
    readAddress();
  }
  const card = link.classList.contains("open") && findings.get(byId("cause").value).element;
  const target = card ? card.querySelector("summary") : byId("modules");
  target.scrollIntoView();
  target.focus({ preventScroll: true });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
addEventListener("beforeprint", () => {
  const [folded, before] = [all("details:not([open])"), most];
  const unfold = (isOpen, limit) => {
    for (const details of folded) details.open = isOpen;
    most = limit;
    show();
  };
  unfold(true, Infinity);
  addEventListener("afterprint", () => unfold(false, before), { once: true });
});
document.addEventListener("toggle", markWhatScrolls, true);
addEventListener("resize", markWhatScrolls);
addEventListener("popstate", readAddress);
readAddress();
