const SHOWN = 50, $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent), decisions = new Decisions();
const rows = data.rows.map((cells, at) => {
  const row = {rank: at + 1};
  data.columns.forEach((name, column) => { row[name] = cells[column]; });
  return row;
});
const withSeveralPages = new Set(rows.filter((row) => row.page > 1).map((row) => row.document));
const idOf = (row) => `${row.document}.${row.page}`;
const titleOf = (row) => row.name + (withSeveralPages.has(row.document) ? `, page ${row.page}` : "");
const reportOf = (row) => `${row.report}.html#page-${row.page}`;
const stateOf = (row) => row.flagged === null ? "unjudged" : row.flagged ? "flagged" : "unflagged";
const FLAGS = {flagged: "Flagged", unflagged: "Not flagged", unjudged: "Not judged"};
const FILTERS = ["show", "decided", "search"], count = (number) => number.toLocaleString("en");
const showsKinds = $("show").querySelector("[value=cube]") !== null;

// The filters, the place and the open page live in the address, so that reloading and going back keep them.
// `shown` changes only with the filters: a page that has just been decided does not slip away.
let shown = rows, filtered = null, place = 0, reading = false, hasCursor = false;
history.scrollRestoration = "manual";

function address(row, open) {
  const state = new URLSearchParams(FILTERS.map((id) => [id, $(id).value]).filter(([, value]) => value));
  if (row) state.set(open ? "open" : "at", idOf(row));
  return `#${state}`;
}

function go(hash, isStep = false) {
  history[isStep ? "replaceState" : "pushState"](null, "", hash);
  follow();
}

function follow() {
  const state = new URLSearchParams(location.hash.slice(1)), id = state.get("open") ?? state.get("at");
  for (const name of FILTERS) if ($(name).value !== (state.get(name) ?? "")) $(name).value = state.get(name) ?? "";
  const find = () => id === null ? -1 : shown.findIndex((row) => id.startsWith(row.document) && idOf(row) === id);
  if (filtered !== address() || (id !== null && find() < 0)) {
    const show = $("show").value, decided = $("decided").value, text = $("search").value.toLowerCase();
    const wanted = (row) => (!show || [stateOf(row), row.ink, row.kind].includes(show)) &&
      (!decided || (decisions.of(row).decision || "none") === decided) &&
      (!text || `${row.name}\n${decisions.of(row).note}`.toLowerCase().includes(text));
    shown = rows.filter((row) => wanted(row) || (id !== null && idOf(row) === id));
    filtered = address();
  }
  place = find();
  hasCursor = place >= 0;
  reading = hasCursor && state.has("open");
  place = Math.max(place, 0);
  $("list").hidden = reading;
  $("reader").hidden = !reading;
  $("sheet").replaceChildren();
  reading ? drawReader(shown[place]) : drawList();
  drawDecisions();
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addFlag(parent, row) {
  add(add(parent, "span", {className: `review ${stateOf(row)}`}), "b", {textContent: FLAGS[stateOf(row)]});
}

function addFinding(parent, row) {
  add(parent, "div", {className: "finding", textContent: row.headline});
  for (const [verdict, name, score] of row.fields ? row.fields.split("\n").map((line) => line.split("\t")) : []) {
    const finding = data.field_findings[verdict] ?? "not judged";
    add(parent, "span", {className: `field ${verdict}`, textContent: `${name}: ${finding}${score && ` (${score})`}`});
  }
  if (row.remarks) add(parent, "div", {className: "soft", textContent: row.remarks});
}

// A click with a modifier key is left to the browser, which opens a new tab.
const onPlainClick = (action) => (event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  action();
};

function open(row) {
  history.replaceState(null, "", address(row));
  go(address(row, true));
}

const firstListed = () => place - place % SHOWN;

function drawList() {
  const first = firstListed(), listed = shown.slice(first, first + SHOWN);
  $("rows").replaceChildren();
  for (const row of listed) {
    const line = add($("rows"), "tr", {className: stateOf(row)});
    Object.assign(line.dataset, {ink: row.ink, page: row.page, sha256: row.sha256 ?? ""});
    const [rank, picture, about, score, decide] = ["number", "", "", "number", "decide"].map((className) => add(line, "td", {className}));
    const link = {href: row.report ? reportOf(row) : address(row, true), onclick: onPlainClick(() => open(row))};
    rank.textContent = row.rank;
    if (row.report && row.ink !== "error") {
      add(add(picture, "a", {...link, tabIndex: -1}), "img", {src: `${row.report}.${row.page}.thumb.jpg`, alt: "", onerror() { this.remove(); }});
    }
    add(about, "a", {...link, className: "name", textContent: titleOf(row), onfocus: () => pointAt(row)});
    addFinding(about, row);
    if (row.outdated) add(about, "div", {className: "soft", textContent: "Its report is out of date."});
    addFlag(score, row);
    if (row.score !== null) add(score, "div", {textContent: row.shown_score + (showsKinds ? ` (${row.kind})` : "")});
    for (const value of ["confirmed", "dismissed"]) add(decide, "button", {value, onclick: () => { pointAt(row); press(row, value); }});
    add(decide, "div", {className: "note"});
  }
  $("place").textContent = shown.length ? `${count(first + 1)} to ${count(first + listed.length)} of ${count(shown.length)}` : "No page matches.";
  $("earlier").parentElement.hidden = shown.length <= SHOWN;
  $("earlier").disabled = first === 0;
  $("later").disabled = first + SHOWN >= shown.length;
  if (!hasCursor) return;
  const current = $("rows").children[place - first];
  current.classList.add("current");
  current.querySelector(".name").focus({preventScroll: true});
  current.scrollIntoView({block: "nearest"});
}

function pointAt(row) {
  if (hasCursor && shown[place] === row) return;
  place = shown.indexOf(row, firstListed());
  hasCursor = true;
  history.replaceState(null, "", address(row));
  [...$("rows").children].forEach((line, at) => line.classList.toggle("current", at === place % SHOWN));
}

function drawReader(row) {
  $("title").textContent = $("title").title = titleOf(row);
  $("position").textContent = `${count(place + 1)} of ${count(shown.length)}`;
  const links = {back: address(row), alone: row.report && reportOf(row),
    previous: place > 0 && address(shown[place - 1], true), next: place + 1 < shown.length && address(shown[place + 1], true)};
  for (const [id, href] of Object.entries(links)) href ? $(id).setAttribute("href", href) : $(id).removeAttribute("href");
  $("flag").replaceChildren();
  addFlag($("flag"), row);
  $("note").value = decisions.of(row).note.replace(/\s*\n\s*/g, " ");
  if (!row.report) return drawWithoutReport(row, row.outdated ? "This page's report is out of date." : "This page has no report yet.");
  // A new frame each time, since changing its address would add to the history.
  const frame = add($("sheet"), "iframe", {src: reportOf(row), title: "The page's report"});
  if (row.fingerprint) frame.onload = () => setTimeout(() => {
    if (frame.isConnected && !frame.hasAnswered) drawWithoutReport(row, "This page's report is missing. Keep the reports folder beside this list.");
  }, 1000);
}

function drawWithoutReport(row, cause) {
  $("sheet").replaceChildren();
  const sheet = add($("sheet"), "div");
  add(sheet, "h2", {textContent: titleOf(row)});
  addFinding(sheet, row);
  addFlag(add(sheet, "p", {textContent: row.score === null ? "" : `Score: ${row.shown_score} `}), row);
  const notice = add(sheet, "p", {className: "notice", textContent: `${cause} To write it, run in the results folder: `});
  add(notice, "code", {textContent: `inkml report . --rank ${row.rank}`});
}

function drawDecisions() {
  const label = (button, value, made) => {
    button.setAttribute("aria-pressed", made === value);
    button.textContent = {confirmed: ["Confirm", "Confirmed"], dismissed: ["Dismiss", "Dismissed"]}[value][Number(made === value)];
  };
  const warning = decisions.areKept ? "" : "This browser cannot keep your decisions. Save them as CSV before you close the list.";
  Object.assign($("problem"), {textContent: warning, hidden: !warning});
  if (warning) say(warning);
  if (reading) return ["confirmed", "dismissed"].forEach((value) => label($(value), value, decisions.of(shown[place]).decision));
  [...$("rows").children].forEach((line, at) => {
    const {decision, note} = decisions.of(shown[firstListed() + at]);
    for (const button of line.querySelectorAll("button")) label(button, button.value, decision);
    line.querySelector(".note").textContent = note;
  });
  const totals = {confirmed: 0, dismissed: 0, "": 0, waiting: 0};
  for (const row of rows) {
    const {decision} = decisions.of(row);
    totals[decision]++;
    totals.waiting += Boolean(row.flagged && !decision);
  }
  $("progress").textContent = `${count(totals.confirmed)} confirmed, ${count(totals.dismissed)} dismissed, ${count(totals.waiting)} flagged and undecided.`;
}

function decide(row, change) {
  decisions.set(row, change);
  drawDecisions();
}

const press = (row, value) => decide(row, {decision: decisions.of(row).decision === value ? "" : value});
const say = (text) => Object.assign($("message"), {textContent: text, hidden: false});
const tellReport = (message) => $("sheet").querySelector("iframe")?.contentWindow.postMessage(message, "*");

function step(by) {
  const row = shown[hasCursor ? place + by : 0];
  if (row) go(address(row, reading), true);
}

function act(key) {
  const row = hasCursor && shown[place], decision = {c: "confirmed", d: "dismissed", u: ""}[key];
  const scroll = {ArrowDown: 0.15, ArrowUp: -0.15, PageDown: 0.85, " ": 0.85, PageUp: -0.85}[key];
  if (key === "j" || key === "ArrowRight") step(1);
  else if (key === "k" || key === "ArrowLeft") step(-1);
  else if (!row) return false;
  else if (decision !== undefined) decide(row, {decision});
  else if (key === "n") { if (!reading) open(row); $("note").focus(); }
  else if (key === "Enter" && !reading) open(row);
  else if (key === "Escape" && reading) go(address(row), true);
  else if (reading && (scroll || ["e", "o", "i"].includes(key))) tellReport({scroll, key});
  else return false;
  return true;
}

addEventListener("keydown", (event) => {
  const {key, target} = event;
  if ((event.ctrlKey || event.metaKey) && key === "p" && reading && shown[place].fingerprint) {
    event.preventDefault();
    return tellReport({print: true});
  }
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target.matches("input")) return void (["Enter", "Escape"].includes(key) && target.blur());
  if (target.matches("select") && key.length > 1 || target.matches("button, summary, a") && ["Enter", " "].includes(key)) return;
  if (act(key)) event.preventDefault();
});

addEventListener("message", ({source, data: message}) => {
  const frame = $("sheet").querySelector("iframe"), row = shown[place];
  if (!frame || source !== frame.contentWindow) return;
  // The keys then stay with the queue, also after this frame has gone.
  if (message.key) { window.focus(); act(message.key); }
  if (message.pages) frame.hasAnswered = true;
  if (message.pages && !message.pages.includes(row.fingerprint)) {
    drawWithoutReport(row, "This page's report and this list come from different scans. Reload the list; if this notice stays, the report is out of date.");
  }
});

for (const id of FILTERS) $(id).oninput = () => go(address(), true);
$("earlier").onclick = () => go(address(shown[firstListed() - SHOWN]), true);
$("later").onclick = () => go(address(shown[firstListed() + SHOWN]), true);
$("previous").onclick = onPlainClick(() => step(-1));
$("next").onclick = onPlainClick(() => step(1));
$("back").onclick = onPlainClick(() => act("Escape"));
for (const value of ["confirmed", "dismissed"]) $(value).onclick = () => press(shown[place], value);
$("note").oninput = () => decide(shown[place], {note: $("note").value});

$("save").onclick = () => {
  const href = URL.createObjectURL(new Blob([decisions.toCsv(rows)], {type: "text/csv"}));
  Object.assign(document.createElement("a"), {href, download: "decisions.csv"}).click();
};
$("load").onclick = () => $("file").click();
$("file").onchange = async () => {
  const [file] = $("file").files, bytes = await file.arrayBuffer();
  try {
    const {loaded, replaced, changed, absent} = decisions.load(new TextDecoder("utf-8", {fatal: true}).decode(bytes), rows);
    say([`Loaded from ${file.name}: ${count(loaded)}.`, replaced && `Replaced a decision or note made here: ${count(replaced)}.`,
      changed && `Left out, since the file has changed since: ${count(changed)}.`,
      absent && `Left out, since the page is not in this list: ${count(absent)}.`].filter(Boolean).join(" "));
  } catch (error) {
    say(`Nothing was loaded from ${file.name}: ${error instanceof TypeError ? "the text is not UTF-8; save it as CSV UTF-8" : error.message}.`);
  }
  $("file").value = "";
  filtered = null;
  follow();
};

addEventListener("storage", () => { if (decisions.areKept) decisions.read(); drawDecisions(); });
addEventListener("beforeunload", (event) => { if (!decisions.areKept && decisions.made.size) event.preventDefault(); });
addEventListener("popstate", follow);
follow();
