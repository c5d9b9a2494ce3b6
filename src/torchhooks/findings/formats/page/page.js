"use strict";
const ROWS_AT_A_TIME = 200;
const byId = (id) => document.getElementById(id);
const filters = ["search", "status", "cause", "gpu"].map(byId).filter(Boolean);
const findings = new Map(
  [...document.querySelectorAll("[data-name]")].map((element) => [
    element.dataset.name,
    { element, text: `${element.querySelector("summary").textContent} ${element.dataset.words}`.toLowerCase() },
  ]),
);
const rows = [...document.querySelectorAll("tbody tr")].map((element) => ({
  element,
  name: element.querySelector("th").textContent.toLowerCase(),
  causes: element.dataset.causes.split(" ").filter(Boolean),
  lacks: [...element.querySelectorAll("[data-lacks]")].map((cell) => cell.dataset.lacks),
  text: element.textContent.toLowerCase(),
}));
let most = ROWS_AT_A_TIME;

function show() {
  const query = byId("search").value.toLowerCase().trim();
  const words = query.split(/\s+/).filter(Boolean);
  const [status, cause, gpu] = ["status", "cause", "gpu"].map((id) => byId(id)?.value);
  const holders = words.map((word) => new Set([...findings.keys()].filter((name) => findings.get(name).text.includes(word))));
  const fitting = rows.filter(
    (row) =>
      (!status || row.element.dataset.status === status) &&
      (!cause || row.causes.includes(cause)) &&
      (!gpu || row.lacks.includes(gpu)) &&
      words.every((word, index) => row.text.includes(word) || row.causes.some((name) => holders[index].has(name))),
  );
  // The module itself comes before those that only mention it.
  const rank = (row) => (!query ? 0 : row.name === query ? 0 : row.name.startsWith(`${query}/`) ? 1 : 2);
  const shown = fitting.sort((one, other) => rank(one) - rank(other)).slice(0, most);
  for (const row of rows) row.element.hidden = true;
  for (const row of shown) row.element.hidden = false;
  document.querySelector("tbody").prepend(...shown.map((row) => row.element));

  const involved = new Set(fitting.flatMap((row) => row.causes));
  const isFiltered = filters.some((each) => each.value);
  for (const [name, { element }] of findings) {
    element.hidden = cause ? name !== cause : isFiltered && !involved.has(name);
    if (name === cause) element.open = true;
  }
  byId("shown").textContent = `${fitting.length} of ${rows.length} modules match`;
  byId("left").textContent = `The table stops here, after ${shown.length} of ${fitting.length}.`;
  byId("cut").hidden = fitting.length <= most;
  markWhatScrolls();
}

function markWhatScrolls() {
  for (const box of document.querySelectorAll(".wide")) {
    box.previousElementSibling.hidden = box.scrollWidth <= box.clientWidth;
  }
}

function readAddress() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  for (const filter of filters) filter.value = wanted.get(filter.id) ?? "";
  most = ROWS_AT_A_TIME;
  show();
}

function writeAddress(event) {
  const hash = `#${new URLSearchParams(filters.filter((each) => each.value).map((each) => [each.id, each.value]))}`;
  // One search is one step of the history, however many letters it has.
  const isTyping = event.target === byId("search");
  if (hash !== (location.hash || "#")) history[isTyping && history.state?.isTyping ? "replaceState" : "pushState"]({ isTyping }, "", hash);
  most = ROWS_AT_A_TIME;
  show();
}

byId("filters").addEventListener("input", writeAddress);
byId("filters").addEventListener("change", writeAddress);
byId("filters").addEventListener("reset", (event) => setTimeout(() => writeAddress(event)));
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("more").addEventListener("click", () => {
  most += 5 * ROWS_AT_A_TIME;
  show();
});
byId("copy")?.addEventListener("click", () => {
  getSelection().selectAllChildren(byId("commands"));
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
  const target = link.classList.contains("open") ? findings.get(byId("cause").value).element : byId("modules");
  target.scrollIntoView();
  target.focus({ preventScroll: true });
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
document.addEventListener("toggle", markWhatScrolls, true);
addEventListener("resize", markWhatScrolls);
addEventListener("popstate", readAddress);
readAddress();
