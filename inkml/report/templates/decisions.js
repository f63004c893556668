// A decision belongs to one page of one version of a file, so a changed file starts undecided.
const decisionKey = (row) => `inkml:${row.document}:${row.page}:${row.sha256?.slice(0, 16)}`;
const UNDECIDED = {decision: "", note: ""};
const ANSWERS = new Map([["", ""],
  ...["confirmed", "1", "yes", "y", "true"].map((word) => [word, "confirmed"]),
  ...["dismissed", "0", "no", "n", "false"].map((word) => [word, "dismissed"])]);
const FORMULA = /^'*\s*[=+\-@]/;

class Decisions {
  made = new Map();
  areKept = true;

  constructor() { this.read(); }

  read() {
    try {
      const stored = Object.entries(localStorage).filter(([key]) => key.startsWith("inkml:"));
      this.made = new Map(stored.map(([key, text]) => [key, JSON.parse(text)]));
    } catch {
      this.areKept = false;
    }
  }

  of(row) { return this.made.size && this.made.get(decisionKey(row)) || UNDECIDED; }

  set(row, change) {
    const key = decisionKey(row), now = {...this.of(row), ...change}, isEmpty = !now.decision && !now.note;
    isEmpty ? this.made.delete(key) : this.made.set(key, now);
    try {
      isEmpty ? localStorage.removeItem(key) : localStorage.setItem(key, JSON.stringify(now));
    } catch {
      this.areKept = false;
    }
  }

  // The apostrophe keeps a spreadsheet from running a cell, and the byte-order mark tells it the encoding.
  toCsv(rows) {
    const cell = (value) => `"${(FORMULA.test(value) ? `'${value}` : `${value}`).replaceAll('"', '""')}"`;
    const lines = rows.filter((row) => this.of(row) !== UNDECIDED).map((row) =>
      [row.name, row.page, this.of(row).decision, this.of(row).note, row.sha256 ?? ""].map(cell).join());
    return `\ufeff${["path,page,decision,note,sha256", ...lines].join("\r\n")}\r\n`;
  }

  // Nothing is taken from a table with a fault in it.
  load(text, rows) {
    const byName = Map.groupBy(rows, (row) => row.name), byHash = Map.groupBy(rows, (row) => row.sha256);
    const bare = (cell) => cell.startsWith("'") && FORMULA.test(cell) ? cell.slice(1) : cell;
    const changes = new Map(), counts = {loaded: 0, replaced: 0, changed: 0, absent: 0};
    for (const {line, path, page, decision, altered, note = "", sha256} of readTable(text)) {
      const word = (decision || altered || "").trim(), answer = ANSWERS.get(word.toLowerCase().replace(/^(\d)([.,]0+)?(e\+?0+)?$/, "$1"));
      if (answer === undefined) throw new Error(`row ${line}: the decision is "${word}"; expected confirmed or dismissed`);
      if (!answer && !note) continue;
      const number = page?.trim() ? Number(page.replace(",", ".")) : null, hash = sha256?.trim().toLowerCase();
      if (number !== null && !Number.isInteger(number)) throw new Error(`row ${line}: the page is "${page}"; expected a number`);
      const named = [path, bare(path), path.trim().replaceAll("\\", "/")].map((name) => byName.get(name)).find(Boolean) ?? [];
      const onPage = (row) => number === null || row.page === number;
      let found = named.filter((row) => onPage(row) && (!hash || row.sha256 === hash));
      if (!named.length && hash) found = (byHash.get(hash) ?? []).filter(onPage);
      if (found.length > 1 && named.length) throw new Error(`row ${line}: ${path} has several pages; add a page column`);
      if (found.length !== 1) { counts[named.some(onPage) ? "changed" : "absent"]++; continue; }
      if (answer && (changes.get(found[0])?.decision ?? answer) !== answer) throw new Error(`row ${line}: ${path} is both confirmed and dismissed`);
      changes.set(found[0], {...changes.get(found[0]), ...answer && {decision: answer}, ...note && {note: bare(note)}});
    }
    for (const [row, change] of changes) {
      counts.loaded++;
      counts.replaced += Object.entries(change).some(([name, value]) => this.of(row)[name] && this.of(row)[name] !== value);
      this.set(row, change);
    }
    return counts;
  }
}

// The rows under the first line that names the columns, in any order, case and usual separator.
function readTable(text) {
  for (const separator of ",;\t|") {
    const cells = new RegExp(`(?: *"((?:[^"]|"")*)" *|([^${separator}\r\n]*))([${separator}]|\r\n?|\n|$)`, "gy"), lines = [[]];
    for (const [, quoted, plain, end] of text.matchAll(cells)) {
      lines.at(-1).push(quoted?.replaceAll('""', '"') ?? plain);
      if (end !== separator) lines.push([]);
    }
    const lowered = (line) => line.map((cell) => cell.trim().toLowerCase());
    const isHeader = (line) => lowered(line).includes("path") && ["decision", "altered"].some((name) => lowered(line).includes(name));
    const at = lines.findIndex(isHeader);
    if (at < 0) continue;
    const header = lowered(lines[at]);
    return lines.flatMap((line, number) => number <= at || isHeader(line) || !line.join("").trim() ? [] :
      [{...Object.fromEntries(header.map((name, column) => [name, line[column] ?? ""])), line: number + 1}]);
  }
  throw new Error("found no header with the columns path and decision");
}
