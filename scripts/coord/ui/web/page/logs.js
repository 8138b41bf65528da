// One worker's log. It follows the end of the file, unless the reader has scrolled away from it.

const MOST_LOG_CHARACTERS = 1 << 20;
/** `pieces` are the answers of api/log that it holds, in the order of the file. */
let log = { worker: null, pieces: [] };

/** Text without the codes that colour it on a terminal. */
const plainText = (text) => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");

function openLog(worker) {
  log = { worker, pieces: [], chosen: true };
  byId("log-worker").value = "";
  byId("log-title").textContent = `Log of ${worker}`;
  byId("log").textContent = "";
}

function drawLog() {
  const view = byId("log");
  const filter = byId("log-filter").value.toLowerCase();
  const whole = plainText(log.pieces.map((piece) => piece.text).join(""));
  const text = filter ? whole.split("\n").filter((line) => line.toLowerCase().includes(filter)).join("\n") : whole;
  const old = view.textContent;
  const following = view.scrollHeight - view.scrollTop - view.clientHeight < 24;
  if (!text.startsWith(old)) view.textContent = text;
  else if (text !== old) view.append(text.slice(old.length));
  if (following) view.scrollTop = view.scrollHeight;
  const cut = log.pieces[0]?.from > 0;
  byId("log-earlier").hidden = !cut || !!saved;
  byId("log-note").textContent = saved && cut ? "The report holds only the end of this log."
    : !whole ? "There is nothing in it." : !text ? "No line matches." : "";
}

async function followLog(run) {
  if (!log.chosen && run.first_log && run.first_log !== log.worker) {
    openLog(run.first_log);
    log.chosen = false;
  }
  const asking = log;
  if (!asking.worker || asking.busy || (saved && asking.pieces.length)) return;
  asking.busy = true;
  const end = asking.pieces.at(-1)?.to;
  const piece = await ask("log", { worker: asking.worker, from: end }).finally(() => (asking.busy = false));
  if (asking !== log || (piece.from === end && !piece.text)) return;
  log.pieces = piece.from === end ? [...log.pieces, piece] : [piece];
  let size = log.pieces.reduce((sum, each) => sum + each.text.length, 0);
  while (size > MOST_LOG_CHARACTERS && log.pieces.length > 1) size -= log.pieces.shift().text.length;
  drawLog();
}

async function showEarlierLines() {
  const [asking, view] = [log, byId("log")];
  const piece = await ask("log", { worker: log.worker, before: log.pieces[0].from });
  if (asking !== log || piece.to !== log.pieces[0].from) return;
  const below = view.scrollHeight - view.scrollTop;
  log.pieces.unshift(piece);
  drawLog();
  view.scrollTop = view.scrollHeight - below;
}

const logOwners = (run) => ["main", ...run.workers.map((w) => w.name)];
